"""A request from start to end: plan, do the missing work, and gather the results."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from gcdbench.errors import GcdbenchError
from gcdbench.parts.captions import check_enough
from gcdbench.results.schema import Result
from gcdbench.running.briefing import downloads, print_plan
from gcdbench.running.execute import execute, stored_result
from gcdbench.running.job import Job
from gcdbench.running.launch import on_devices
from gcdbench.running.memory import check_memory
from gcdbench.running.plan import Plan, make_plan
from gcdbench.running.request import Request
from gcdbench.running.slurm import asks_for_gpus, executor_parameters, on_slurm
from gcdbench.runtime.compute import choose_compute
from gcdbench.storage.files import check_writable

BYTES_PER_RESULT = 3 * 10**6


def conduct(
    request: Request, dry_run: bool = False, slurm: Mapping[str, object] | None = None
) -> tuple[list[Result], list[str]]:
    """The results of all the request's runs, old and new, and a message for each failure."""
    if slurm is None:
        request, devices = _on_this_machine(request)
    else:  # A login node's own devices say nothing of the job's.
        executor_parameters(slurm)
        devices = ["cpu"]
    plan = make_plan(replace(request, device=devices[0]), bool(slurm and asks_for_gpus(slurm)))
    stored = partial(
        stored_result,
        results=request.results,
        any_precision=slurm is not None and request.precision == "auto",
    )
    done = {job for job in plan.jobs if not downloads(job) and stored(job)}
    if slurm is None:
        for job in plan.jobs:
            if job not in done:
                check_memory(job)
    print_plan(plan.jobs, done)
    if dry_run:
        return [], plan.failures

    _check_room(request.results, len(plan.jobs) - len(done))
    ready = _fetch_what_is_needed(plan)
    results = {job.key: result for job in ready if (result := stored(job))}
    if pending := [job for job in ready if job.key not in results]:
        if slurm is not None:
            finished = on_slurm(request, pending, slurm)
        elif len(devices) > 1:
            finished = on_devices(request, pending, devices)
        else:
            finished = execute(pending, request.results)
            plan.failures += finished.failures  # They have been shown already.
        plan.fail(*finished.failures)
        results |= finished.results
    return [results[job.key] for job in ready if job.key in results], plan.failures


def _on_this_machine(request: Request) -> tuple[Request, list[str]]:
    """The request with one precision that all its devices have, and their names."""
    devices = [name.strip() for name in request.device.split(",")]
    if request.device == "all":
        devices = [f"cuda:{number}" for number in range(torch.cuda.device_count())] or ["auto"]
    precisions = {choose_compute(device, request.precision).precision for device in devices}
    return replace(request, precision="fp32" if "fp32" in precisions else "bf16"), devices


def _fetch_what_is_needed(plan: Plan) -> list[Job]:
    """Download weights and corpora now, not hours in. Returns the jobs that have theirs."""
    ready: dict[str, Job] = {}
    unreachable: set[str] = set()
    for job in plan.jobs:
        if unreachable.isdisjoint(downloads(job)):
            try:
                if k := job.captions_per_image:
                    check_enough(job.corpus, k)
                ready.setdefault(job.key, job)
            except GcdbenchError as error:
                unreachable.update(downloads(job))
                plan.fail(f"{job.method_type.name} cannot run. {error}")
    return list(ready.values())


def _check_room(results: Path, runs: int) -> None:
    if not runs:
        return
    check_writable(results, "--results")
    if shutil.disk_usage(results).free < runs * BYTES_PER_RESULT:
        raise GcdbenchError(
            f"The results need about {runs * BYTES_PER_RESULT // 10**6} MB, and the disk of "
            f"{results} is full. Make room (see `gcdbench cache`), or give another --results."
        )
