"""Sending bundles of jobs to other processes."""

import multiprocessing
import os
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, cast

from gcdbench.errors import GcdbenchError, describe
from gcdbench.running.companies import bundles, companies
from gcdbench.running.execute import Finished, execute, find_done
from gcdbench.running.job import Job
from gcdbench.running.memory import find_budget
from gcdbench.running.naming import key_of
from gcdbench.running.plan import make_plan
from gcdbench.running.request import Request
from gcdbench.running.testing import add_tests
from gcdbench.runtime.compute import Compute, choose_compute
from gcdbench.runtime.console import console
from gcdbench.runtime.process import borrowed_process
from gcdbench.training.distributed import process_group

SECONDS_TO_NOTICE = 10  # For the others to end by themselves, once one process has failed.


class Seat(NamedTuple):
    """A process's place among those that share each run."""

    device: str
    rank: int = 0
    address: str = ""  # Where they meet.
    neighbours: int = 1  # How many processes share its machine.


@dataclass(frozen=True)
class Parcel:
    """Some runs of a request, in a form that can be sent to another process."""

    request: Request
    keys: frozenset[str]

    @classmethod
    def of(cls, request: Request, bundle: Sequence[Job]) -> "Parcel":
        """Fixes the preset, which the other machine might otherwise choose differently."""
        keys = frozenset(key_of(each) for job in bundle for each in job.lineage())
        return cls(request.but(preset=bundle[0].problem.preset.name), keys)

    def run(self, seat: Seat) -> Finished:
        request = self.request
        console.quiet = bool(seat.rank)
        try:
            with borrowed_process():
                compute = choose_compute(seat.device, request.precision)
                compute = replace(compute, rank=seat.rank, ranks=request.devices_per_run)
                with process_group(compute, seat.address) if compute.ranks > 1 else nullcontext():
                    if len(set(compute.gather(compute.precision))) > 1:
                        compute = replace(compute, precision="fp32")
                    return self._run(compute, seat)
        except Exception as error:
            return Finished(failures=[f"A worker on {seat.device} failed: {describe(error)}"])

    def _run(self, compute: Compute, seat: Seat) -> Finished:
        request = self.request
        jobs = [job for job in make_plan(request, compute).jobs if key_of(job) in self.keys]
        if len(jobs) < len(self.keys):
            raise GcdbenchError("Its data, weights or code differ from the plan's.")
        done = {key_of(job): result for job, result in find_done(jobs, request).items()}
        # The first process decides, since all must make the same calls in the same order.
        budget = find_budget(compute, request.memory, seat.neighbours)
        done, budget = compute.gather(done)[0], min(compute.gather(budget), key=lambda b: b.device)
        finished = Finished(done)
        finished.add(
            execute(companies([j for j in jobs if key_of(j) not in done], budget), request)
        )
        if request.test and not compute.rank:
            add_tests(jobs, finished, request.results)
        return finished


def on_devices(request: Request, jobs: Sequence[Job], devices: Sequence[str]) -> Finished:
    """Each bundle gets a process on each of the next `devices_per_run` devices that are free."""
    size, teams = request.devices_per_run, SimpleQueue[Sequence[str]]()
    for start in range(0, len(devices), size):
        teams.put(devices[start : start + size])

    def work(bundle: list[Job]) -> Finished:
        team = teams.get()
        try:
            with tempfile.TemporaryDirectory() as folder:
                address = Path(folder, "meeting").as_uri()
                seats = [Seat(name, rank, address, len(devices)) for rank, name in enumerate(team)]
                return _in_processes(Parcel.of(request, bundle), seats, bundle[0].label)
        finally:
            teams.put(team)

    finished = Finished()
    with ThreadPoolExecutor(teams.qsize()) as threads:
        for part in threads.map(work, bundles(jobs)):
            finished.add(part)
    return finished


def _in_processes(parcel: Parcel, seats: Sequence[Seat], label: str) -> Finished:
    spawn, workers, dead = multiprocessing.get_context("spawn"), dict[Any, tuple[Seat, Any]](), []
    answers: dict[Any, Finished] = {}
    for seat in seats:
        answer, sender = spawn.Pipe(duplex=False)
        workers[answer] = seat, spawn.Process(target=_serve, args=(parcel, seat, sender))
        workers[answer][1].start()
        sender.close()
    patience = None
    while (busy := [w for w in workers if w not in answers]) and (ready := wait(busy, patience)):
        for connection in cast(list[Connection], ready):
            try:
                answers[connection] = connection.recv()
            except EOFError:
                answers[connection] = Finished()
                dead.append(workers[connection])
            if dead or answers[connection].failures:
                patience = SECONDS_TO_NOTICE
    for connection, (_, process) in workers.items():
        if connection not in answers:
            process.kill()
        process.join()
    finished = Finished()
    for each in answers.values():
        finished.add(each)
    if dead:  # The others' errors only follow from it.
        seat, process = dead[0]
        finished.failures = [
            f"The process of rank {seat.rank} on {seat.device} died with status "
            f"{process.exitcode}, while running {label}. "
            "The same command resumes from the last checkpoint."
        ]
    elif len(seats) > 1:
        del finished.failures[1:]
    return finished


def _serve(parcel: Parcel, seat: Seat, answer: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):  # The command itself reports it.
        answer.send(parcel.run(seat))
