"""Choosing among settings with the labels of L alone, and then running the choice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from gcdbench.data.splits import VALIDATION, base_protocol, validation_of
from gcdbench.errors import GcdbenchError
from gcdbench.results.schema import Choice, Result
from gcdbench.results.store import save_result
from gcdbench.running.conduct import conduct
from gcdbench.running.job import Job
from gcdbench.running.plan import Plan
from gcdbench.running.request import Request
from gcdbench.runtime.console import notice


class _Contest(NamedTuple):
    """What the candidates for one row have in common."""

    source: str
    protocol: str
    method: str
    backbone: str

    @classmethod
    def of(cls, job: Job) -> "_Contest":
        problem = job.problem
        protocol = base_protocol(problem.split.protocol)
        return cls(str(problem.source), protocol, job.name, job.backbone.name)


# Each candidate by its row's name, with a job for each seed.
_Candidates = dict[str, list[Job]]


def tune(request: Request) -> tuple[list[Result], list[str]]:
    """The winners' results under the asked protocols, and a message for each failure."""
    if any(base_protocol(name) != name for name in request.protocol):
        raise GcdbenchError(
            f"tune runs {VALIDATION} by itself. Give --protocol the one that the winner is for."
        )
    contests: dict[_Contest, _Candidates] = {}

    def only_contests(plan: Plan) -> list[Job]:
        for job in plan.asked:
            contests.setdefault(_Contest.of(job), defaultdict(list))[job.row].append(job)
        rivals = [job for job in plan.asked if len(contests[_Contest.of(job)]) > 1]
        if not rivals and not plan.failures:
            raise GcdbenchError(
                "tune needs several values to choose among, as in --set simgcd.lr=0.1,0.05."
            )
        return rivals

    if request.test:  # Whatever would stop the winners should show before the grid has run.
        conduct(request.but(dry_run=True), lambda _: [])
    protocols = list(map(validation_of, request.protocol))
    tried, failures = conduct(
        request.but(protocol=protocols, save=False, test=False), only_contests
    )
    if request.dry_run:
        return [], failures
    choices = {
        contest: choice
        for contest, candidates in contests.items()
        if len(candidates) > 1 and (choice := _choose(candidates, tried))
    }

    def only_winners(plan: Plan) -> list[Job]:
        return [
            job
            for job in plan.asked
            if len(contests.get(contest := _Contest.of(job), ())) == 1
            or (contest in choices and choices[contest].winner == job.row)
        ]

    finished, later_failures = conduct(request, only_winners)
    for job, result in finished.items():
        if (choice := choices.get(_Contest.of(job))) and choice.winner == job.row:
            finished[job] = result.model_copy(update={"chosen": choice})
            save_result(finished[job], request.results)
    # A setting that diverges has only lost, as long as another has won.
    is_settled = all(len(rows) == 1 or contest in choices for contest, rows in contests.items())
    return list(finished.values()), [*dict.fromkeys(failures * (not is_settled) + later_failures)]


def _choose(candidates: _Candidates, tried: Mapping[Job, Result]) -> Choice | None:
    """The highest mean ALL, and of equal ones the first. One that failed at any seed is out."""
    scores = {row: _mean_all(jobs, tried) for row, jobs in candidates.items()}
    finished = {row: score for row, score in scores.items() if score is not None}
    if not finished:
        return None
    winner = max(finished, key=finished.__getitem__)
    split = (jobs := candidates[winner])[0].problem.split
    notice(f"{split.dataset.name}: ALL on {split.scored.sum():,} images moved from L", "bold")
    for row, score in scores.items():
        shown = "failed" if score is None else f"{score:.1f}"
        notice(f"{shown:>7}  {row}{'  <- chosen' * (row == winner)}")
    return Choice(
        protocol=split.protocol, winner=winner, scores=scores, seeds=[job.seed for job in jobs]
    )


def _mean_all(jobs: Sequence[Job], tried: Mapping[Job, Result]) -> float | None:
    if not all(job in tried for job in jobs):
        return None
    return fmean(tried[job].metrics.standard.all for job in jobs)
