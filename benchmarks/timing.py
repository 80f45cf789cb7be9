"""What the benchmarks share: a stopwatch, an empty cache, and the table that they print."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

GCDBENCH = [sys.executable, "-m", "gcdbench"]
WATCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(function, *arguments, **options):
    """The seconds that a call takes, and what it returns."""
    began = time.perf_counter()
    value = function(*arguments, **options)
    return time.perf_counter() - began, value


def measured(*command):
    """The seconds and the peak gigabytes of a command, which has to succeed."""
    # A child's peak starts at its parent's size, so a small process stands between the two.
    watcher = [sys.executable, "-c", WATCHER, *map(str, command)]
    seconds, peak = map(float, subprocess.check_output(watcher).split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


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
