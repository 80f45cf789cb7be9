"""Running jobs side by side, up to their predictions."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gcdbench.authoring.method import Assignment, Method, TrainedMethod
from gcdbench.errors import GcdbenchError
from gcdbench.results.matching import Ids, name_known_clusters
from gcdbench.results.metrics import accuracy
from gcdbench.results.schema import Accuracy, EpochRecord
from gcdbench.running.job import Job
from gcdbench.runtime.clock import Clock
from gcdbench.training.checkpoint import Checkpoint
from gcdbench.training.trainer import Position, Trainer, seed_globals


@dataclass(frozen=True)
class Solution:
    method: Method
    assignment: Assignment
    clusters: Ids  # Of `split.unlabelled`.
    curve: list[EpochRecord]
    clock: Clock
    notes: list[str]


def solve(job: Job, checkpoint: Checkpoint, clock: Clock) -> Generator[Position, None, Solution]:
    method, curve = job.new_method(), []
    latest: list[Assignment] = []

    def score() -> Accuracy:
        latest[:] = [assign(method)]
        return accuracy(unlabelled_clusters(latest[0].clusters, job), job.problem.split)

    if job.stages and isinstance(method, TrainedMethod):
        trainer = Trainer(
            method, job.lengths, job.bank, checkpoint, clock, score if job.records_curve else None
        )
        curve = yield from trainer.train(job.label)
    assignment = latest[0] if latest else assign(method)
    clusters = unlabelled_clusters(assignment.clusters, job)
    return Solution(method, assignment, clusters, curve, clock, method.notes())


def solve_together(
    jobs: Sequence[Job], checkpoint: Callable[[Job], Checkpoint]
) -> Iterator[tuple[Job, Solution | Exception]]:
    """Always advances the job that is furthest behind, so that all meet at each batch."""
    clocks = {job: Clock() for job in jobs}
    steps = {job: solve(job, checkpoint(job), clocks[job]) for job in jobs}
    positions: dict[Job, tuple[int, ...]] = dict.fromkeys(jobs, ())
    trunks = {job.outline.task._trunk for job in jobs if job.has_frozen_trunk and len(jobs) > 1}
    for trunk in trunks:
        trunk.shared = True
    try:
        while positions:
            job = min(positions, key=positions.__getitem__)
            try:
                with clocks[job].running(), job.problem.compute.active(), job.in_its_code():
                    positions[job] = next(steps[job])
                continue
            except StopIteration as finished:
                outcome: Solution | Exception = finished.value
            except Exception as error:
                outcome = error
            del positions[job]
            yield job, outcome
            del outcome  # It holds the trained model.
    finally:
        for unfinished in steps.values():
            unfinished.close()
        for trunk in trunks:
            trunk.forget_shared()


def assign(method: Method) -> Assignment:
    """Ask the method for its answer, and check its form."""
    seed_globals(method.task.seed, "assign")
    method.eval()
    with torch.no_grad():
        answer = method.assign()
    assignment = answer if isinstance(answer, Assignment) else Assignment(answer)
    if not isinstance(assignment.clusters, torch.Tensor | np.ndarray | list):
        raise GcdbenchError(f"assign() must return clusters, not {type(answer).__name__}.")
    clusters = torch.as_tensor(assignment.clusters)
    if clusters.shape != (len(method.task),) or clusters.is_floating_point() or clusters.min() < 0:
        raise GcdbenchError(
            f"assign() must return a whole number from 0 for each of the {len(method.task)} "
            f"images. It returned {clusters.dtype} of shape {list(clusters.shape)}"
            + (f", down to {clusters.min()}." if clusters.numel() else ".")
        )
    return replace(assignment, clusters=clusters.long())


def unlabelled_clusters(clusters: torch.Tensor, job: Job) -> Ids:
    named = name_known_clusters(clusters.cpu().numpy(), job.problem.visible_labels)
    return named[job.problem.unlabelled_rows]
