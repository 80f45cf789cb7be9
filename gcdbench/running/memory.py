"""Refusing a job that cannot fit in memory, before it starts."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from gcdbench.errors import GcdbenchError
from gcdbench.running.job import Job
from gcdbench.runtime.compute import Compute
from gcdbench.storage.cache import GB

FIXED_BYTES = 1.5 * GB  # Libraries and weights.
FEATURE_COPIES, SCORE_COPIES = 6, 2


def check_memory(job: Job) -> None:
    """Refuse a job whose features and distance table cannot fit."""
    problem, count = job.problem, len(job.problem.split.indices)
    needed = FIXED_BYTES + 4 * count * (
        FEATURE_COPIES * job.feature_width + SCORE_COPIES * job.most_clusters
    )
    if needed > (available := memory_limit(problem.compute)):
        raise GcdbenchError(
            f"{job.label} needs about {needed / GB:.1f} GB of memory for {count:,} images, and "
            f"{problem.compute.device} has {available / GB:.1f} GB. Use --preset quick, a narrower "
            "backbone or a larger machine."
        )


def memory_limit(compute: Compute) -> float:
    if compute.on_gpu:
        return torch.cuda.get_device_properties(compute.device).total_memory
    limits = [np.inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):  # A container's limit, if it has one.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
