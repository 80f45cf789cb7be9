"""What the benchmarks share: a stopwatch, an empty cache, and the table that they print."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

GCDBENCH = [sys.executable, "-m", "gcdbench"]


def timed(function, *arguments, **options):
    """The seconds that a call takes, and what it returns."""
    began = time.perf_counter()
    value = function(*arguments, **options)
    return time.perf_counter() - began, value


def measured(*command):
    """The seconds and the peak gigabytes of a command, which has to succeed."""
    began = time.perf_counter()
    process = subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e9


@contextmanager
def empty_cache():
    """Yields a scratch folder. Downloaded weights are elsewhere, and stay."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GCDBENCH_CACHE"] = os.path.join(folder, "cache")
        yield folder


def print_ratio(work, baseline, ours, remark=""):
    print(
        f"{work}: baseline {baseline:.2f} s, ours {ours:.2f} s, {baseline / ours:.1f}x {remark}",
        flush=True,
    )
