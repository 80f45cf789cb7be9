"""Executing companies of jobs in this process."""

import gc
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import torch

from gcdbench.errors import GcdbenchError, describe
from gcdbench.results.schema import Result
from gcdbench.running.companies import Company
from gcdbench.running.job import Job
from gcdbench.running.model import model_of
from gcdbench.running.naming import key_of, run_of, stored_result
from gcdbench.running.origin import Origin
from gcdbench.running.record import record
from gcdbench.running.request import Request
from gcdbench.running.solve import Attendance, Heritage, Solution, Training, solve_together
from gcdbench.running.twins import stored_training
from gcdbench.runtime.console import duration, notice
from gcdbench.storage.cache import cache_root
from gcdbench.storage.ownership import OWN_SUFFIX
from gcdbench.training.checkpoint import Checkpoint
from gcdbench.training.loggers import Loggers
from gcdbench.training.saved_model import SavedModel, state_on_host


@dataclass
class Finished:
    """The results of some jobs by their keys, and a message for each one that failed."""

    results: dict[str, Result] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, other: "Finished") -> None:
        self.results |= other.results
        self.failures += other.failures


def find_done(
    jobs: Sequence[Job], request: Request, any_precision: bool = False
) -> dict[Job, Result]:
    """A run is done only with its model, if it is still to be tested or built upon."""
    results = request.results
    done = {job: found for job in jobs if (found := stored_result(job, results, any_precision))}
    for job in sorted(jobs, key=lambda job: -len(list(job.lineage()))):
        is_untested = request.test and job in done and not job.problem.is_tested(done[job])
        needed = [job, job.regrouped] if is_untested else []
        for each in (*needed, job.start):
            if each in done and (each in needed or job not in done):
                try:
                    SavedModel.load(done[each].run.local_files(results), done[each].run.id)
                except GcdbenchError:
                    del done[each]
    return done


def execute(companies: Sequence[Company], request: Request) -> Finished:
    """Run the jobs and save their results."""
    execution, previous = _Execution(request, [job for c in companies for job in c.jobs]), None
    for company in companies:
        first = company.jobs[0]
        if previous and (previous.problem, previous.backbone) != (first.problem, first.backbone):
            previous.problem.inputs.release()
        previous = first
        execution.run(company)
        if first.problem.compute.ranks > 1:
            if execution.finished.failures:  # The other processes cannot go on without this one.
                break
            first.problem.compute.gather(None)
    return execution.finished


class _Execution:
    def __init__(self, request: Request, jobs: list[Job]) -> None:
        self.finished = Finished()
        self._request, self._waiting = request, jobs
        self._heritages: dict[Job, Heritage] = {}
        self._trainings: dict[Hashable, Training] = {}

    def run(self, company: Company) -> None:
        """Out of memory, a job goes on from its checkpoint, alone and with smaller stores."""
        can_shrink = company.room.smaller() != company.room or len(company.jobs) > 1
        for job in self._attempt(
            company, can_shrink and company.jobs[0].problem.compute.ranks == 1
        ):
            notice(f"{job.label} ran out of memory, and goes on with less.", "yellow")
            job.problem.inputs.release()
            gc.collect()
            torch.cuda.empty_cache()
            self.run(replace(company, jobs=[job], room=company.room.smaller()))

    def _attempt(self, company: Company, can_shrink: bool) -> list[Job]:
        """Returns the jobs that need another attempt."""
        left = list(company.jobs)
        with ExitStack() as stack:
            loggers = {job: stack.enter_context(self._loggers(job)) for job in left}
            attendances = {job: self._attendance(job, loggers[job]) for job in left}
            if can_shrink:
                stack.enter_context(suppress(torch.OutOfMemoryError, MemoryError))
            for job, outcome in solve_together(company, attendances):
                if can_shrink and _is_out_of_memory(outcome):
                    continue
                left.remove(job)
                self._waiting.remove(job)
                try:
                    if isinstance(outcome, Exception):
                        raise outcome
                    self._finish(job, outcome, attendances[job], loggers[job])
                except Exception as error:
                    self.finished.failures.append(f"{job.label} failed: {describe(error)}")
                    notice(self.finished.failures[-1], "red")
                    if job.problem.compute.ranks > 1:
                        return []
                del outcome
        self._heritages = {
            job: kept for job, kept in self._heritages.items() if self._is_awaited(job)
        }
        awaited = {job.training_key for job in self._waiting}
        self._trainings = {key: kept for key, kept in self._trainings.items() if key in awaited}
        return left

    def _finish(
        self, job: Job, solution: Solution, attendance: Attendance, loggers: Loggers
    ) -> None:
        if self._is_awaited(job) and solution.embedded is not None:
            self._heritages[job] = Heritage.of(solution)
        key, seconds = job.training_key, solution.training_seconds
        if seconds is not None and any(other.training_key == key for other in self._waiting):
            with suppress(GcdbenchError):  # Its twins then train for themselves.
                state = state_on_host(solution.method)
                self._trainings[key] = Training(state, solution.curve, seconds)
        if job.problem.compute.rank:
            return
        request = self._request
        result = record(job, solution, request.results, Origin.of(job, request), request.save)
        self.finished.results[key_of(job)] = result
        score = result.metrics.standard.all
        notice(f"{job.label}: ALL {score:.1f} in {duration(solution.clock.seconds)}")
        attendance.checkpoint.discard()
        loggers.result(result)

    def _is_awaited(self, job: Job) -> bool:
        return any(other.start is job for other in self._waiting)

    def _loggers(self, job: Job) -> Loggers:
        names, run = [] if job.problem.compute.rank else self._request.log, run_of(job)
        return Loggers(names, run, job.label, run.local_files(self._request.results))

    def _attendance(self, job: Job, loggers: Loggers) -> Attendance:
        return Attendance(
            Checkpoint(partial(_checkpoint_path, job)),
            loggers.epochs,
            partial(self._heritage, job.start) if job.start else None,
            self._request.save or self._is_awaited(job),
            partial(self._training, job),
        )

    def _training(self, job: Job) -> Training | None:
        return self._trainings.get(job.training_key) or stored_training(job, self._request.results)

    def _heritage(self, start: Job) -> Heritage:
        if start not in self._heritages:
            results, inputs = self._request.results, start.problem.inputs
            if not (result := stored_result(start, results)):
                raise GcdbenchError(f"it needs {start.label}, which has no result.")
            model = model_of(start, results, inputs)
            features = cache(lambda: model.features_of(inputs).cpu())
            self._heritages[start] = Heritage(model.state, features, result.cold_seconds or 0.0)
        return self._heritages[start]


def _is_out_of_memory(outcome: object) -> bool:
    is_hosts = isinstance(outcome, RuntimeError) and "can't allocate memory" in str(outcome)
    return is_hosts or isinstance(outcome, torch.OutOfMemoryError | MemoryError)


def _checkpoint_path(job: Job) -> Path:
    name = f"{run_of(job).id}{'-curve' * job.records_curve}{OWN_SUFFIX}"
    return cache_root() / "checkpoints" / name
