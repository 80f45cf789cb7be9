"""Who runs with whom. Execution, the time estimate and the launchers all follow this."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

from gcdbench.backbones.room import Room
from gcdbench.running.job import Job
from gcdbench.running.memory import Budget, find_room, working_bytes

LARGEST_COMPANY = 12  # Each run holds up to a quarter of a gigabyte of weights and momentum.


@dataclass(frozen=True, eq=False)
class Company:
    """Jobs that train side by side. Other jobs share work only through the cache."""

    jobs: Sequence[Job]
    room: Room
    keeps_tokens: bool = False  # Whether a trained run will read the tokens of its frozen features.
    has_twin: bool = False  # Whether its one job takes another run's training.

    @property
    def shares_passes(self) -> bool:
        """Whether each batch of fresh views goes through the trunk once for all."""
        return len(self.jobs) > 1 and not self.jobs[0].bank


def bundles(jobs: Sequence[Job]) -> list[list[Job]]:
    """Jobs that gain from one process: they share frozen work, or one starts from another."""
    grouped: dict[Hashable, dict[Hashable, list[Job]]] = defaultdict(lambda: defaultdict(list))
    pending = set(jobs)
    for job in jobs:
        first = _pending_lineage(job, pending)[-1]
        grouped[job.problem, job.backbone][_frozen_work(first)].append(job)
    return [bundle for on_backbone in grouped.values() for bundle in on_backbone.values()]


def companies(jobs: Sequence[Job], budget: Budget, twinned: Collection[Job] = ()) -> list[Company]:
    """In the order of execution, in which a run comes after its twin and after the one that it
    starts from. The `twinned` jobs have a twin that is saved already."""
    trained = {(j.problem, j.backbone) for j in jobs if j.cut and j.cut.block == j.shape.depth - 1}
    found, pending = [], set(jobs)
    firsts: dict[Hashable, Job] = {}
    for bundle in bundles(jobs):
        alike: dict[tuple[int, bool, Hashable], list[Job]] = defaultdict(list)
        for job in bundle:
            has_twin = job in twinned or firsts.setdefault(job.training_key, job) is not job
            work = job if has_twin else _frozen_work(job)
            alike[len(_pending_lineage(job, pending)), has_twin, work].append(job)
        for key in sorted(alike, key=lambda key: key[:2]):
            for together in _side_by_side(alike[key], budget):
                first, room = together[0], find_room(together, budget)
                keeps_tokens = (first.problem, first.backbone) in trained
                found.append(Company(together, room, keeps_tokens, has_twin=key[1]))
    return found


def _pending_lineage(job: Job, pending: set[Job]) -> list[Job]:
    return [each for each in job.lineage() if each in pending]


def _frozen_work(job: Job) -> Hashable:
    if job.cut is None:
        return None
    return (job.cut, job.seed) if job.has_frozen_trunk else job.training_key


def _side_by_side(jobs: list[Job], budget: Budget) -> Iterator[list[Job]]:
    """Fresh views need runs to train in step. On a GPU, banked runs gain by overlapping."""
    first = jobs[0]
    size = LARGEST_COMPANY if first.has_frozen_trunk and (budget.on_gpu or not first.bank) else 1
    while size > 1 and working_bytes(jobs[:size], budget) > budget.device:
        size -= 1
    return (jobs[start : start + size] for start in range(0, len(jobs), size))
