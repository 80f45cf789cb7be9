"""A request from start to end: plan, do the missing work, and gather the results."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from gcdbench.errors import GcdbenchError
from gcdbench.parts.captions import check_enough
from gcdbench.results.schema import Result
from gcdbench.running.briefing import downloads, print_plan
from gcdbench.running.companies import companies
from gcdbench.running.execute import Finished, execute, find_done
from gcdbench.running.job import Job
from gcdbench.running.launch import on_devices
from gcdbench.running.memory import check_memory, find_budget
from gcdbench.running.naming import key_of
from gcdbench.running.plan import Plan, make_plan
from gcdbench.running.request import Request
from gcdbench.running.slurm import asks_for_gpus, executor_parameters, on_slurm
from gcdbench.running.testing import add_tests
from gcdbench.running.twins import stored_training
from gcdbench.runtime.compute import choose_compute
from gcdbench.storage.files import check_writable

BYTES_PER_RESULT, BYTES_PER_MODEL = 3 * 10**6, 150 * 10**6


def conduct(
    request: Request, narrow: Callable[[Plan], list[Job]] | None = None
) -> tuple[dict[Job, Result], list[str]]:
    """The results of the request's runs, old and new, and a message for each failure. `narrow`
    picks the jobs to do."""
    slurm, results = request.slurm, request.results
    if slurm is None:
        request, devices = _on_this_machine(request)
    else:  # A login node's own devices say nothing of the job's.
        executor_parameters(slurm, request.devices_per_run)
        devices = ["cpu"]
    compute = choose_compute(devices[0], request.precision)
    plan = make_plan(request, compute, bool(slurm and asks_for_gpus(slurm)))
    plan.asked = narrow(plan) if narrow else plan.asked
    find = partial(
        find_done, request=request, any_precision=slurm is not None and request.precision == "auto"
    )
    unnamed = set(filter(downloads, plan.jobs))  # A run's name needs its weights and captions.
    done = find([job for job in plan.jobs if job not in unnamed])
    pending = [job for job in plan.jobs if job not in done]
    budget = find_budget(compute, request.memory, len(devices))
    if slurm is None:
        for job in pending:
            check_memory(job, budget)
    twinned = {job for job in pending if job not in unnamed and stored_training(job, results)}
    print_plan(plan.jobs, companies(pending, budget, twinned), budget if slurm is None else None)
    if request.dry_run:
        return {}, plan.failures

    _check_room(results, pending, request.save)
    ready = _fetch_what_is_needed(plan)
    done |= find([job for job in ready if job in unnamed])
    finished = Finished({key_of(job): result for job, result in done.items()})
    pending = [job for job in ready if job not in done]
    untested = [job for job in done if request.test and not job.problem.is_tested(done[job])]
    if slurm is not None and (pending or untested):
        finished.add(on_slurm(request, pending + untested, slurm))
    elif len(devices) > 1:
        finished.add(on_devices(request, pending + untested, devices))
    else:
        finished.add(execute(companies(pending, budget, twinned), request))
        plan.failures += finished.failures  # They have been shown already.
        if request.test:
            add_tests(ready, finished, results)
    plan.fail(*finished.failures)
    by_key = {key_of(job): job for job in reversed(ready)}
    kept = (job for job in ready if by_key[key_of(job)] is job and key_of(job) in finished.results)
    return {job: finished.results[key_of(job)] for job in kept}, plan.failures


def _on_this_machine(request: Request) -> tuple[Request, list[str]]:
    """The request with one precision that all its devices have, and their names."""
    devices, size = [name.strip() for name in request.device.split(",")], request.devices_per_run
    if request.device == "all" or (request.device == "auto" and size > 1):
        devices = [f"cuda:{number}" for number in range(torch.cuda.device_count())] or ["auto"]
        devices = devices[: size if request.device == "auto" else None]
    if len(devices) % size:
        raise GcdbenchError(
            f"--devices-per-run {size} needs a multiple of {size} devices, and there are "
            f"{len(devices)}. Name them, as in --device cuda:0,cuda:1 or --device cpu,cpu."
        )
    precisions = {choose_compute(device, request.precision).precision for device in devices}
    return request.but(precision="fp32" if "fp32" in precisions else "bf16"), devices


def _fetch_what_is_needed(plan: Plan) -> list[Job]:
    """Download weights and corpora now, not hours in. Returns the jobs that have theirs."""
    ready = []
    unreachable: set[str] = set()
    for job in plan.jobs:
        if unreachable.isdisjoint(downloads(job)):
            try:
                for corpus, k in job.searches:
                    check_enough(corpus, k)
                key_of(job)
                ready.append(job)
            except GcdbenchError as error:
                unreachable.update(downloads(job))
                plan.fail(f"{job.method_type.name} cannot run. {error}")
    return ready


def _check_room(results: Path, jobs: Sequence[Job], save: bool) -> None:
    if not jobs:
        return
    check_writable(results, "--results")
    needed = sum(BYTES_PER_RESULT + BYTES_PER_MODEL * bool(save and job.stages) for job in jobs)
    if shutil.disk_usage(results).free < needed:
        raise GcdbenchError(
            f"The results need about {needed // 10**6:,} MB, and the disk of {results} is full. "
            "Make room (see `gcdbench cache`), or give another --results, or --no-save."
        )
