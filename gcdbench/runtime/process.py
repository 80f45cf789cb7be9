"""Settings of the whole process that a run needs, and that a library call has to give back."""

import ctypes
import os
import platform
import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# By default, an idle thread spins for milliseconds, and takes the core from the one that it waits
# for whenever the machine has other work. Each library reads these once, as it loads.
_BRIEF_SPINS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "16"}
# With the machine to itself, a run loses a tenth by putting its threads to sleep that soon.
_SPINS_ALONE = _BRIEF_SPINS | {"GOMP_SPINCOUNT": "10000"}
_LOAD = Path("/proc/loadavg")
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # Parameter numbers from malloc.h.


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Enter it before torch is first imported, if that can be done."""
    with ExitStack() as stack:
        stack.enter_context(_brief_spins())
        stack.enter_context(_freed_memory_kept())
        import numpy as np
        import torch

        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        gpus = range(torch.cuda.device_count() * torch.cuda.is_initialized())
        stack.enter_context(torch.random.fork_rng(gpus))
        if (threads := torch.get_num_threads()) > allowed_cores():
            stack.callback(torch.set_num_threads, threads)
            torch.set_num_threads(allowed_cores())
        yield


def allowed_cores() -> int:
    """A cluster job may have far fewer than its machine."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(min(cores, int(granted)), 1) if granted.isdecimal() else cores


def processor_name() -> str:
    with suppress(OSError, IndexError):
        return str(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0])
    return platform.processor() or platform.machine()


def _is_alone() -> bool:
    """Whether no other thread of the machine wants a core just now. Only Linux tells."""
    with suppress(OSError):
        return _LOAD.read_text().split()[3].startswith("1/")
    return False


@contextmanager
def _brief_spins() -> Iterator[None]:
    spins = _SPINS_ALONE if _is_alone() else _BRIEF_SPINS
    added = [] if "OMP_WAIT_POLICY" in os.environ else spins.keys() - os.environ.keys()
    os.environ.update({name: spins[name] for name in added})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def _freed_memory_kept() -> Iterator[None]:
    """Have glibc reuse large blocks. By default it hands each back to the kernel, and faulting the
    pages in again costs a quarter of a forward pass on a CPU."""
    is_users_choice = "malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        f"MALLOC_{name}_" in os.environ for name in ("MMAP_MAX", "MMAP_THRESHOLD", "TRIM_THRESHOLD")
    )
    libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if is_users_choice or not all(hasattr(libc, name) for name in ("mallopt", "malloc_trim")):
        yield
        return
    assert libc
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        # glibc cannot be asked for its values. Left alone, it raises its thresholds to these.
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
