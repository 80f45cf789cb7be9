"""Sending bundles of jobs to other processes."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

from gcdbench.errors import GcdbenchError, describe
from gcdbench.running.execute import Finished, bundles, execute, stored_result
from gcdbench.running.job import Job
from gcdbench.running.plan import make_plan
from gcdbench.running.request import Request
from gcdbench.runtime.process import borrowed_process


@dataclass(frozen=True)
class Parcel:
    """Some runs of a request, in a form that can be sent to another process."""

    request: Request
    keys: frozenset[str]

    @classmethod
    def of(cls, request: Request, bundle: Sequence[Job], device: str) -> "Parcel":
        """Fixes the preset, which the other machine might otherwise choose differently."""
        fixed = replace(request, preset=bundle[0].problem.preset.name, device=device)
        return cls(fixed, frozenset(job.key for job in bundle))

    def __call__(self) -> Finished:
        results = self.request.results
        with borrowed_process():
            try:
                jobs = [job for job in make_plan(self.request).jobs if job.key in self.keys]
                if len(jobs) < len(self.keys):
                    raise GcdbenchError("Its data, weights or code differ from the plan's.")
            except GcdbenchError as error:
                return Finished(failures=[f"A worker could not start. {error}"])
            finished = Finished(
                {j.key: found for j in jobs if (found := stored_result(j, results))}
            )
            finished.add(execute([job for job in jobs if job.key not in finished.results], results))
        return finished

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or timeout. The runs resume from their checkpoints."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def on_devices(request: Request, jobs: Sequence[Job], devices: Sequence[str]) -> Finished:
    """Each bundle gets a process of its own, on the next device that is free."""
    free: SimpleQueue[str] = SimpleQueue()
    for device in devices:
        free.put(device)

    def work(bundle: list[Job]) -> Finished:
        device = free.get()
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                return process.submit(Parcel.of(request, bundle, device)).result()
        except Exception as error:
            return Finished(
                {}, [f"{j.label} failed on {device}: {describe(error)}" for j in bundle]
            )
        finally:
            free.put(device)

    finished = Finished()
    with ThreadPoolExecutor(len(devices)) as threads:
        for part in threads.map(work, bundles(jobs)):
            finished.add(part)
    return finished
