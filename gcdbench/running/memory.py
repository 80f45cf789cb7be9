"""What jobs need of memory, and what is then left for keeping pixels and tokens."""

import math
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from gcdbench.authoring.stage import augments
from gcdbench.backbones.encoder import ACTIVATION_BYTES
from gcdbench.backbones.loader import CROP_SHARE
from gcdbench.backbones.room import Room
from gcdbench.backbones.views import CENTRE, Augment
from gcdbench.errors import GcdbenchError
from gcdbench.running.job import Job
from gcdbench.runtime.compute import Compute
from gcdbench.storage import cache
from gcdbench.storage.cache import GB

FIXED_BYTES = 1.5 * GB  # Libraries and weights.
FEATURE_COPIES, SCORE_COPIES = 6, 2
BYTES_PER_RUN = 0.6 * GB  # Its weights, their gradients and momentum, and a recorded step.
# For each number in a token: what a pass without gradient holds at once, and what a block keeps.
PASS_BYTES, SAVED_BYTES = 30, {"bf16": 28, "fp32": 48}
INPUT_BYTES = 6  # What is left of that, if the block runs again in the backward pass.
MEAN_ASPECT = 1.45  # Of photos. If theirs is more, the last ones are decoded at each use.
# Of what is spare. The host's memory is also the file cache, and often other people's.
GPU_SHARE, HOST_SHARE = 0.9, 0.25


@dataclass(frozen=True)
class Budget:
    """Bytes that one process may use."""

    device: float
    host: float  # Beside a GPU. On a CPU, it is 0.
    disk: float
    on_gpu: bool
    share: float = GPU_SHARE  # Of the device's spare memory that stores may fill.


def find_budget(compute: Compute, gigabytes: float | None = None, processes: int = 1) -> Budget:
    host = host_bytes() / processes
    folder = next(
        path for path in (cache.cache_root(), *cache.cache_root().parents) if path.exists()
    )
    disk = min(cache.budget(), (shutil.disk_usage(folder).free - cache.KEEP_FREE) / 2) / processes
    limit = math.inf if gigabytes is None else gigabytes * GB
    if not compute.on_gpu:
        return Budget(min(limit, host), 0, disk, False, GPU_SHARE if gigabytes else HOST_SHARE)
    free = torch.cuda.mem_get_info(compute.device)[0] + torch.cuda.memory_reserved(compute.device)
    return Budget(min(limit, free), 2 * HOST_SHARE * host, disk, True)


def host_bytes() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):  # A container's limit, if it has one.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(KeyError, ValueError):
        limits.append(2**20 * int(os.environ["SLURM_MEM_PER_NODE"]) or math.inf)
    with suppress(KeyError, ValueError):
        cores = int(os.environ["SLURM_CPUS_ON_NODE"])
        limits.append(2**20 * cores * int(os.environ["SLURM_MEM_PER_CPU"]) or math.inf)
    return min(limits)


def check_memory(job: Job, budget: Budget) -> None:
    """Refuse a job whose features and distance table cannot fit."""
    if (needed := FIXED_BYTES + _clustering_bytes(job)) > budget.device:
        raise GcdbenchError(
            f"{job.label} needs about {needed / GB:.1f} GB of memory for {job.images:,} images, "
            f"and {job.problem.compute.device} has {budget.device / GB:.1f} GB. "
            "Use --preset quick, a narrower backbone or a larger machine."
        )


def working_bytes(jobs: Sequence[Job], budget: Budget, recomputes: bool = False) -> float:
    """What a company needs without any store."""
    steps = [_step_bytes(job, budget, recomputes) for job in jobs if job.cut]
    # A recorded step holds on to its activations.
    training = sum(steps) if budget.on_gpu else max(steps, default=0)
    passing = max(_pass_bytes(job, budget) for job in jobs)
    clustering = max(map(_clustering_bytes, jobs))
    return FIXED_BYTES + BYTES_PER_RUN * len(steps) + max(training + passing, clustering)


def find_room(jobs: Sequence[Job], budget: Budget) -> Room:
    if not jobs[0].cut:
        return Room()
    recomputes = budget.on_gpu and working_bytes(jobs, budget) > budget.device
    spare = max(budget.share * (budget.device - working_bytes(jobs, budget, recomputes)), 0)
    return replace(_stores(jobs, spare, budget), recomputes=recomputes)


def _stores(jobs: Sequence[Job], spare: float, budget: Budget) -> Room:
    """Tokens come first, since each one kept saves a pass through the trunk."""
    first = jobs[0]
    tokens = bank_bytes(jobs) if first.bank or budget.on_gpu else 0
    on_device = min(tokens, spare)
    on_host = min(tokens - on_device, budget.host)
    # On a CPU, the disk cache holds the rest of a bank.
    is_banked = first.bank and (not budget.on_gpu or on_device + on_host == tokens)
    if is_banked or not any(map(_decodes_again, jobs)):
        return Room(bank_bytes=int(on_device), host_bank_bytes=int(on_host))
    pixels = pixel_bytes(first)
    if not first.bank and pixels <= spare:  # Every step reads these, and few the evaluation view.
        return Room(pixels, "device", int(min(on_device, spare - pixels)))
    if pixels <= budget.host - on_host:
        return Room(pixels, "host", int(on_device), int(on_host))
    return Room(int(max(min(pixels, budget.disk), 0)), "disk", int(on_device), int(on_host))


def bank_bytes(jobs: Sequence[Job]) -> int:
    """Of the tokens that a company reads more than once."""
    first, counts = jobs[0], dict[Augment, int]()
    if not (first.cut and first.has_frozen_trunk):
        return 0
    for augment in (a for job in jobs for stage in job.stages for a in augments(stage)):
        counts[augment] = (first.bank or 0) if augment.is_random else 1
    if len(jobs) > 1 or first.records_curve:
        counts[CENTRE] = 1
    return 2 * sum(counts.values()) * first.images * math.prod(first.shape.token_shape(first.cut))


def pixel_bytes(job: Job) -> int:
    aspect = 1 if getattr(job.problem.dataset.items, "side", None) else MEAN_ASPECT
    return 3 * int(job.images * aspect * int(job.resolution / CROP_SHARE) ** 2)


def describe_room(jobs: Sequence[Job], room: Room, budget: Budget) -> str:
    device = "on the GPU" if budget.on_gpu else "in memory"
    places = {"device": device, "host": "in the host's memory", "disk": "in a file on disk"}
    kept: list[tuple[float, str, str]] = [(room.pixel_bytes, "pixels", places[room.pixel_place])]
    kept += [(room.bank_bytes, "tokens", device), (room.host_bank_bytes, "tokens", places["host"])]
    if jobs[0].bank:
        rest = bank_bytes(jobs) - room.bank_bytes - room.host_bank_bytes
        cached = 0 if budget.on_gpu else cache.budget() * cache.BUDGET_SHARE["tokens"]
        on_disk = max(min(rest, cached - room.bank_bytes), 0)
        kept += [
            (on_disk, "tokens", "in the disk cache"),
            (rest - on_disk, "tokens", "made again at each use"),
        ]
    sizes = [
        f"{size / GB:.1f} GB of {what} {place}" for size, what, place in kept if size >= GB / 20
    ]
    working = f"{working_bytes(jobs, budget, room.recomputes) / GB:.1f} GB to work in"
    working += " (frozen blocks run twice to fit)" * room.recomputes
    return f"Of {budget.device / GB:.0f} GB: {', '.join([working, *sizes])}." if sizes else ""


def _decodes_again(job: Job) -> bool:
    resized = (
        length.steps * min(stage.batch_size, job.images)
        + length.epochs * job.images * stage.views_before_epoch
        for stage, length in zip(job.stages, job.lengths, strict=True)
        if any(
            augment.transform is None and (augment.is_random or not job.has_frozen_trunk)
            for augment in augments(stage)
        )
    )
    return sum(resized) > job.images


def _clustering_bytes(job: Job) -> float:
    return 4 * job.images * (FEATURE_COPIES * job.feature_width + SCORE_COPIES * job.most_clusters)


def _pass_bytes(job: Job, budget: Budget) -> float:
    """Of 256 views on their way through the frozen trunk."""
    if not job.problem.has_images or (job.cut and not job.has_frozen_trunk):
        return 0
    rows_at_once = 128 if budget.on_gpu else 8
    return (
        256 * 24 * job.resolution**2
        + rows_at_once * PASS_BYTES * job.shape.tokens * job.shape.width
    )


def _step_bytes(job: Job, budget: Budget, recomputes: bool) -> float:
    assert job.cut and job.tuning
    shape = job.shape
    rows = max(min(s.batch_size, job.images) * s.views * (1 + bool(s.prepare)) for s in job.stages)
    blocks = shape.depth - max(job.cut.block, 0) - shape.foldable + 0.3  # The fold keeps little.
    whole = min(blocks, job.tuning.blocks + 1) if recomputes else blocks
    each = whole * SAVED_BYTES[job.problem.compute.precision] + (blocks - whole) * INPUT_BYTES
    saved = rows * each * shape.tokens * shape.width
    return saved if budget.on_gpu else min(saved, 4 * ACTIVATION_BYTES)
