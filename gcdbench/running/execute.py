"""Executing jobs in this process, with those that share a trunk kept together."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gcdbench.errors import GcdbenchError, describe
from gcdbench.results.schema import Result
from gcdbench.results.store import read_result
from gcdbench.running.job import Job
from gcdbench.running.record import record
from gcdbench.running.solve import solve_together
from gcdbench.runtime.console import duration, notice
from gcdbench.storage.cache import cache_root
from gcdbench.storage.ownership import OWN_SUFFIX
from gcdbench.training.checkpoint import Checkpoint

LARGEST_COMPANY = 12  # Each run holds up to a quarter of a gigabyte of weights and momentum.


@dataclass
class Finished:
    """The results of some jobs by `Job.key`, and a message for each one that failed."""

    results: dict[str, Result] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, other: "Finished") -> None:
        self.results |= other.results
        self.failures += other.failures


def stored_result(job: Job, results: Path, any_precision: bool = False) -> Result | None:
    """The job's result, if it is already there with everything that was asked for."""
    run = job.run
    for precision in ("bf16", "fp32") if any_precision and run.precision else [run.precision]:
        wanted = run.model_copy(update={"precision": precision})
        with suppress(GcdbenchError):
            result = read_result(wanted.path(results))
            lacks_curve = job.records_curve and not any(e.accuracy for e in result.curve)
            if result.run.id == wanted.id and not lacks_curve:
                return result
    return None


def bundles(jobs: Sequence[Job]) -> list[list[Job]]:
    """Jobs that gain from running in one process, since they use the same frozen work."""
    grouped: dict[Hashable, dict[Hashable, list[Job]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        shares = job.cut is None or job.has_frozen_trunk
        key = (job.cut, job.cut and job.seed) if shares else job
        grouped[job.problem, job.backbone][key].append(job)
    return [bundle for on_backbone in grouped.values() for bundle in on_backbone.values()]


def execute(jobs: Sequence[Job], results: Path) -> Finished:
    """Run the jobs and save their results."""
    for job in jobs:
        if job.has_frozen_trunk:
            job.outline.task._trunk.will_train = True
    finished, previous = Finished(), None
    for company in _companies(jobs):
        first = company[0]
        if previous and (previous.problem, previous.backbone) != (first.problem, first.backbone):
            previous.problem.inputs.release()
        previous = first
        checkpoints = {job: Checkpoint(partial(_checkpoint_path, job)) for job in company}
        for job, outcome in solve_together(company, checkpoints.__getitem__):
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                finished.results[job.key] = result = record(job, outcome, results)
                score = result.metrics.standard.all
                notice(f"{job.label}: ALL {score:.1f} in {duration(outcome.clock.seconds)}")
                checkpoints[job].discard()
            except Exception as error:
                finished.failures.append(f"{job.label} failed: {describe(error)}")
                notice(finished.failures[-1], "red")
            del outcome
    return finished


def _companies(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Only fresh views need runs to train in step. All other work is shared through the cache."""
    for bundle in bundles(jobs):
        size = LARGEST_COMPANY if bundle[0].has_frozen_trunk and not bundle[0].bank else 1
        yield from (bundle[start : start + size] for start in range(0, len(bundle), size))


def _checkpoint_path(job: Job) -> Path:
    return cache_root() / "checkpoints" / f"{job.run.id}{'-curve' * job.records_curve}{OWN_SUFFIX}"
