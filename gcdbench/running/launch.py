"""Spreading bundles of jobs over several devices, or over a Slurm cluster."""

import multiprocessing
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

from gcdbench.console import notice
from gcdbench.errors import GcdbenchError, describe
from gcdbench.running.execute import bundles, execute, stored_result
from gcdbench.running.job import Job
from gcdbench.running.plan import make_plan
from gcdbench.running.request import Request

MOST_REQUEUES = 100


@dataclass(frozen=True)
class Assigned:
    """Some runs of a request, in a form that can be sent to another process."""

    request: Request
    run_ids: frozenset[str]

    @classmethod
    def of(cls, request: Request, bundle: Sequence[Job]) -> "Assigned":
        """Fixes whatever the other machine might otherwise choose differently."""
        problem = bundle[0].problem
        fixed = replace(request, preset=problem.preset.name, precision=problem.compute.precision)
        return cls(fixed, frozenset(job.run.id for job in bundle))

    def __call__(self, device: str = "auto") -> list[str]:
        results = self.request.results
        plan = make_plan(replace(self.request, device=device))
        jobs = [job for job in plan.jobs if job.run.id in self.run_ids]
        if len(jobs) < len(self.run_ids):
            return ["A worker's data, weights or method code differ from those that were planned."]
        return execute([job for job in jobs if not stored_result(job, results)], results)

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or timeout. The runs resume from their checkpoints."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def on_devices(request: Request, jobs: Sequence[Job], devices: Sequence[str]) -> list[str]:
    """Each bundle gets a process of its own, on the next device that is free."""
    free: SimpleQueue[str] = SimpleQueue()
    for device in devices:
        free.put(device)

    def work(bundle: list[Job]) -> list[str]:
        device = free.get()
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                return process.submit(Assigned.of(request, bundle), device).result()
        except Exception as error:
            return [f"{job.label} failed on {device}: {describe(error)}" for job in bundle]
        finally:
            free.put(device)

    with ThreadPoolExecutor(len(devices)) as threads:
        return [failure for failures in threads.map(work, bundles(jobs)) for failure in failures]


def for_slurm(request: Request, options: Mapping[str, object]) -> Request:
    """A login node has no GPU, so the defaults come from what the jobs will get."""
    if not shutil.which("sbatch"):
        raise GcdbenchError("--slurm needs Slurm's sbatch command, which is not on the PATH.")
    on_gpus = any("gpu" in key or (key == "gres" and "gpu" in str(v)) for key, v in options.items())
    precision = request.precision
    if precision == "auto":
        precision = "bf16" if on_gpus else "fp32"
    return replace(
        request, preset=request.preset or ("paper" if on_gpus else None), precision=precision
    )


def on_slurm(request: Request, jobs: Sequence[Job], options: Mapping[str, object]) -> list[str]:
    """One array job with a task for each bundle. Waits for them all."""
    try:
        import submitit
    except ImportError as error:
        raise GcdbenchError(
            "--slurm needs submitit: pip install '.[slurm]' in the checkout."
        ) from error
    logs = request.results / ".slurm"
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_REQUEUES)
    try:
        executor.update_parameters(**{"job_name": "gcdbench", "time": 24 * 60, **options})
        submitted = executor.submit_array([Assigned.of(request, each) for each in bundles(jobs)])
    except (ValueError, TypeError, RuntimeError) as error:
        raise GcdbenchError(f"Slurm did not take the jobs: {error}") from error
    notice(
        f"Submitted {len(submitted)} Slurm tasks, with logs in {logs}. They outlive this command."
    )
    failures = []
    for task in submitted:
        try:
            failures += task.result()
        except Exception as error:
            failures.append(f"Slurm task {task.job_id} failed: {error}")
    return failures
