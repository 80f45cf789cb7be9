"""Running jobs side by side, up to their predictions."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from gcdbench.authoring.context import Context
from gcdbench.authoring.method import Assignment, Method, TrainedMethod, take_logged
from gcdbench.backbones.encoder import remembering
from gcdbench.backbones.shared_tokens import SharedTokens
from gcdbench.errors import GcdbenchError, describe
from gcdbench.results.matching import Ids, name_known_clusters
from gcdbench.results.metrics import accuracy
from gcdbench.results.schema import Accuracy, EpochRecord
from gcdbench.running.companies import Company
from gcdbench.running.job import Job
from gcdbench.runtime.clock import Clock
from gcdbench.runtime.console import notice
from gcdbench.training.checkpoint import Checkpoint
from gcdbench.training.saved_model import state_on_host
from gcdbench.training.seeds import seed_globals
from gcdbench.training.tally import Tally
from gcdbench.training.trainer import Position, Trainer, build


@dataclass(frozen=True)
class Heritage:
    """What a later run takes from an earlier one."""

    state: dict[str, Tensor]
    features: Callable[[], Tensor]
    seconds: float

    @classmethod
    def of(cls, solution: "Solution") -> "Heritage":
        if solution.embedded is None:
            raise GcdbenchError("The run that it starts from has no model.")
        clock, features = solution.clock, solution.embedded.cpu()
        return cls(
            state_on_host(solution.method), lambda: features, clock.seconds + clock.reused_seconds
        )


@dataclass(frozen=True)
class Training:
    """What a run takes from a twin, in place of training."""

    state: dict[str, Tensor]
    curve: list[EpochRecord]
    seconds: float


@dataclass
class Attendance:
    """What surrounds one job while it runs."""

    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(None))
    watch: Callable[[Sequence[EpochRecord]], None] | None = None
    heritage: Callable[[], Heritage] | None = None
    embeds: bool = False  # Whether its `embed()` is wanted, for a model or for a later run.
    training: Callable[[], Training | None] = lambda: None


@dataclass(frozen=True)
class Solution:
    method: Method
    context: Context
    assignment: Assignment
    clusters: Ids  # Of `split.unlabelled`.
    curve: list[EpochRecord]
    clock: Clock
    notes: list[str]
    logged: dict[str, float]
    embedded: Tensor | None
    training_seconds: float | None


def solve(
    job: Job, context: Context, attendance: Attendance, clock: Clock
) -> Generator[Position, None, Solution]:
    if heritage := attendance.heritage and attendance.heritage():
        clock.reused_seconds += heritage.seconds
        if job.regrouped:
            context.trained_features = heritage.features().to(context.compute.device)
    method, curve = job.new_method(context), []
    latest: list[tuple[Assignment, dict[str, float], Tensor | None]] = []

    def answer() -> Assignment:
        tally, encoder = (
            Tally(context.compute),
            getattr(method, "encoder", None) if job.stages else None,
        )
        with remembering(encoder) if encoder else nullcontext():
            assignment = assign(method)
            tally.add_logged(0, method)
            latest[:] = [
                (assignment, tally.means()[2], _embed(job, method) if attendance.embeds else None)
            ]
        return assignment

    def score() -> Accuracy:
        return accuracy(unlabelled_clusters(answer().clusters, job), job.problem.split)

    training_seconds = None
    if job.stages and isinstance(method, TrainedMethod):
        build(method, context, heritage.state if heritage else None)
        if training := attendance.training():
            method.load_state_dict(training.state)
            curve = [epoch.model_copy(update={"accuracy": None}) for epoch in training.curve]
            clock.reused_seconds = training_seconds = training.seconds
            if attendance.watch:
                attendance.watch(curve)
        else:
            scorer = score if job.records_curve else None
            trainer = Trainer(
                method,
                context,
                job.lengths,
                job.bank,
                attendance.checkpoint,
                clock,
                scorer,
                attendance.watch,
            )
            curve = yield from trainer.train(job.label)
            training_seconds = clock.seconds + clock.reused_seconds
    if not latest:
        answer()
    [(assignment, logged, embedded)] = latest
    clusters, notes = unlabelled_clusters(assignment.clusters, job), method.notes()
    return Solution(
        method,
        context,
        assignment,
        clusters,
        curve,
        clock,
        notes,
        logged,
        embedded,
        training_seconds,
    )


def solve_together(
    company: Company, attendances: Mapping[Job, Attendance] | None = None
) -> Iterator[tuple[Job, Solution | Exception]]:
    """Always advances the job that is furthest behind, so that all meet at each batch."""
    contexts = {job: job.new_context() for job in company.jobs}
    first = contexts[company.jobs[0]]
    if company.jobs[0].cut:
        first.store.furnish(company.room)
    shared = SharedTokens(first.store) if company.shares_passes else None
    clocks, steps = {job: Clock() for job in contexts}, {}
    for job, context in contexts.items():
        context.shared, context.keeps_tokens = shared, company.keeps_tokens
        steps[job] = solve(job, context, (attendances or {}).get(job) or Attendance(), clocks[job])
    positions: dict[Job, tuple[int, ...]] = dict.fromkeys(contexts, ())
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


def assign(method: Method) -> Assignment:
    """Ask the method for its answer, and check its form."""
    seed_globals(method.task.seed, "assign")
    method.eval()
    with torch.no_grad():
        answer = method.assign()
    assignment = answer if isinstance(answer, Assignment) else Assignment(answer)
    clusters = checked_clusters(assignment.clusters, len(method.task), "assign")
    return replace(assignment, clusters=clusters)


def checked_clusters(answer: object, count: int, function: str) -> Tensor:
    if not isinstance(answer, torch.Tensor | np.ndarray | list):
        raise GcdbenchError(f"{function}() must return clusters, not {type(answer).__name__}.")
    clusters = torch.as_tensor(answer)
    if clusters.shape != (count,) or clusters.is_floating_point() or clusters.min() < 0:
        raise GcdbenchError(
            f"{function}() must return a whole number from 0 for each of the {count} "
            f"images. It returned {clusters.dtype} of shape {list(clusters.shape)}"
            + (f", down to {clusters.min()}." if clusters.numel() else ".")
        )
    return clusters.long()


def unlabelled_clusters(clusters: torch.Tensor, job: Job) -> Ids:
    named = name_known_clusters(clusters.cpu().numpy(), job.problem.visible_labels)
    return named[job.problem.unlabelled_rows]


def _embed(job: Job, method: Method) -> Tensor | None:
    """A run that has its answer is not lost for want of a model."""
    try:
        with torch.no_grad():
            features = method.embed().float()
        if features.ndim != 2 or len(features) != len(method.task):
            raise GcdbenchError(f"it returned the shape {list(features.shape)}.")
        return features
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        notice(f"{job.label} keeps no model, since embed() failed: {describe(error)}", "yellow")
        return None
    finally:
        take_logged(method)
