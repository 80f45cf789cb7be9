"""Running bundles of jobs as the tasks of a Slurm array."""

import math
import re
import shlex
import shutil
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch

from gcdbench.errors import GcdbenchError
from gcdbench.running.companies import bundles
from gcdbench.running.execute import Finished
from gcdbench.running.job import Job
from gcdbench.running.launch import Parcel, Seat
from gcdbench.running.request import Request
from gcdbench.runtime.console import notice

MOST_REQUEUES = 100
DEFAULTS = {"job_name": "gcdbench", "time": 24 * 60}
DEFAULT_CORES = 4
FIRST_PORT, PORTS = 20000, 12000  # Below those that Linux hands out by itself.
_SET_BY_US = ("array", "error", "output", "signal")
_SWITCHES = {"true": True, "false": False}
_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")


@dataclass(frozen=True)
class SlurmTask:
    parcel: Parcel
    needs_gpu: bool

    def __call__(self) -> Finished:
        device = "cuda" if self.needs_gpu else "auto"
        if self.parcel.request.devices_per_run == 1:
            return self.parcel.run(Seat(device))
        job = _submitit().JobEnvironment()
        if self.needs_gpu:  # A task sees either its own GPU alone, or all those of its node.
            device += f":{job.local_rank % max(torch.cuda.device_count(), 1)}"
        port = FIRST_PORT + zlib.crc32(job.job_id.encode()) % PORTS
        address = f"tcp://{job.hostnames[0]}:{port}"
        return self.parcel.run(
            Seat(device, job.global_rank, address, job.num_tasks // job.num_nodes)
        )

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or timeout. The runs resume from their checkpoints."""
        return _submitit().helpers.DelayedSubmission(self)


def asks_for_gpus(options: Mapping[str, object]) -> bool:
    given = _by_plain_name(options)
    counts = [str(v) for key, v in given.items() if key.startswith("gpus") or key == "num_gpus"]
    resources = [str(v) for key, v in given.items() if key.startswith(("gres", "tres"))]
    counts += [each for text in resources for each in text.split(",") if "gpu" in each]
    return any(not re.search(r"(^|[:=])0$", count) for count in counts)


def executor_parameters(options: Mapping[str, object], ranks: int = 1) -> dict[str, Any]:
    """From sbatch's options, or submitit's own, to what submitit takes."""
    if not shutil.which("sbatch"):
        raise GcdbenchError("--slurm needs Slurm's sbatch command, which is not on the PATH.")
    given: dict[str, Any] = DEFAULTS | _by_plain_name(options)
    if taken := given.keys() & set(_SET_BY_US):
        raise GcdbenchError(f"--slurm cannot change '{min(taken)}', which gcdbench sets itself.")
    if given.keys().isdisjoint({"cpus_per_task", "cpus_per_gpu", "exclusive"}):
        given["cpus_per_task"] = DEFAULT_CORES
    given["time"] = _minutes(given["time"])
    for key in given.keys() & {"setup", "teardown", "srun_args"}:
        given[key] = [given[key]] if isinstance(given[key], str) else list(given[key])
    given["srun_args"] = [word for text in given.get("srun_args", []) for word in shlex.split(text)]
    _one_task_for_each_rank(given, ranks)
    if cores := given.get("cpus_per_task"):  # Since Slurm 22.05, srun may not inherit it.
        given["srun_args"].insert(0, f"--cpus-per-task={cores}")
    known = signature(_submitit().slurm.slurm._make_sbatch_string).parameters
    others = {key: given.pop(key) for key in list(given) if key not in known}
    return given | {"additional_parameters": given.get("additional_parameters", {}) | others}


def on_slurm(request: Request, jobs: Sequence[Job], options: Mapping[str, object]) -> Finished:
    """One array job with a task for each bundle. Waits for them all."""
    logs = request.results / ".slurm"
    parcels = [
        SlurmTask(Parcel.of(request, bundle), asks_for_gpus(options)) for bundle in bundles(jobs)
    ]
    try:
        executor = _submitit().SlurmExecutor(logs, max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(**executor_parameters(options, request.devices_per_run))
        submitted = executor.submit_array(parcels)
    except (ValueError, TypeError, RuntimeError) as error:
        raise GcdbenchError(f"Slurm did not take the jobs: {error}") from error
    notice(
        f"Submitted {len(submitted)} Slurm tasks, with logs in {logs}. They outlive this command."
    )
    finished = Finished()
    for task in submitted:
        try:
            parts = task.results()
            finished.add(next((part for part in parts if part.failures), parts[0]))
            finished.results |= parts[0].results
        except Exception as error:
            finished.failures.append(f"Slurm task {task.job_id} failed: {error}")
    return finished


def _one_task_for_each_rank(given: dict[str, Any], ranks: int) -> None:
    nodes, tasks = given.setdefault("nodes", 1), given.pop("ntasks", ranks)
    fits = isinstance(nodes, int) and nodes > 0 and tasks == ranks
    if not fits or nodes * given.setdefault("ntasks_per_node", ranks // nodes) != ranks:
        raise GcdbenchError(
            f"A run takes one Slurm task for each of its --devices-per-run, which is {ranks}. "
            "nodes times ntasks_per_node must come to that."
        )
    if ranks > 1:
        given["srun_args"].append("--kill-on-bad-exit")


def _by_plain_name(options: Mapping[str, object]) -> dict[str, Any]:
    def typed(value: object) -> object:
        if not isinstance(value, str):
            return value
        return (
            int(value)
            if re.fullmatch(r"0|[1-9]\d*", value)
            else _SWITCHES.get(value.lower(), value)
        )

    plain = {key.lstrip("-").replace("-", "_"): typed(value) for key, value in options.items()}
    return {key: v for key, v in plain.items() if v is not False or key == "use_srun"}


def _minutes(time: object) -> int:
    """submitit needs a number, to tell a timeout from a pre-emption. 0 is no limit."""
    if str(time).lower() in ("unlimited", "infinite"):
        return 0
    if not (found := _TIME.fullmatch(str(time))):
        raise GcdbenchError(
            f"--slurm time={time} is not one of sbatch's forms, such as 600, 10:00:00 or 2-12."
        )
    parts = [int(part) for part in found[2].split(":")]
    if found[1] is None and len(parts) < 3:  # Minutes, perhaps with seconds.
        parts.insert(0, 0)
    hours, minutes, seconds = [*parts, 0, 0][:3]
    return (int(found[1] or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def _submitit() -> Any:
    try:
        import submitit
    except ImportError as error:
        raise GcdbenchError("--slurm needs submitit: pip install submitit") from error
    return submitit
