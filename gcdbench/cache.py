"""The cache folder and its disk budget."""

import math
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gcdbench.errors import GcdbenchError
from gcdbench.files import PARTIAL_SUFFIX

GB = 10**9
DEFAULT_BUDGET_GB = 30
KEEP_FREE = 2 * GB
SECONDS_BETWEEN_SCANS = 20
SECONDS_UNTIL_ABANDONED = 3600

KINDS = {
    "tokens": "trunk tokens of evaluation views and view banks",
    "captions": "caption embeddings",
    "features": "frozen image features",
    "digests": "content digests of image and weight files",
    "checkpoints": "unfinished training runs",
    "downloads": "data sets and caption corpora",
}
# What can be recomputed, in the order of eviction, with the part of the budget that each kind may
# fill. Bulky tokens stop early, so that they never crowd out what is small and slow to make.
BUDGET_SHARE = {"tokens": 0.8, "captions": 0.9, "features": 1.0, "digests": 1.0}

_in_use: set[Path] = set()
_last_scan: dict[Path, tuple[float, int]] = {}


def cache_root() -> Path:
    return Path(os.environ.get("GCDBENCH_CACHE") or user_cache_path("gcdbench")).expanduser()


def budget() -> int:
    text = os.environ.get("GCDBENCH_CACHE_GB") or str(DEFAULT_BUDGET_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * GB)
    raise GcdbenchError(f"GCDBENCH_CACHE_GB is '{text}'. Set it to a number of gigabytes.")


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # Another run may remove it first.
                total += os.path.getsize(os.path.join(parent, name))
    return total


def claim(kind: str, name: str) -> Path:
    """The folder of one cache entry, which this process will not evict."""
    folder = cache_root() / kind / name
    _in_use.add(folder)
    with suppress(OSError):
        os.utime(folder)
    return folder


def reserve(kind: str, size: int) -> bool:
    """Whether `size` more bytes fit, after evicting the least recently used entries if need be."""
    root = cache_root()
    root.mkdir(parents=True, exist_ok=True)
    scanned, used = _last_scan.get(root, (-math.inf, 0))
    if time.monotonic() - scanned > SECONDS_BETWEEN_SCANS:
        _remove_abandoned(root)
        scanned, used = time.monotonic(), sum(size_of(root / each) for each in BUDGET_SHARE)
    room = int(min(budget() * BUDGET_SHARE[kind] - used, shutil.disk_usage(root).free - KEEP_FREE))
    if room < size:
        freed = _evict(root, kind, size - room)
        room, used = room + freed, used - freed
    _last_scan[root] = (scanned, used + size * (size <= room))
    return size <= room


def clear(kinds: Iterable[str]) -> None:
    for kind in kinds:
        shutil.rmtree(cache_root() / kind, ignore_errors=True)
    _last_scan.clear()


def _evict(root: Path, kind: str, needed: int) -> int:
    freed = 0
    for victim in list(BUDGET_SHARE)[: list(BUDGET_SHARE).index(kind) + 1]:
        for folder in sorted(set((root / victim).glob("*")) - _in_use, key=os.path.getmtime):
            if freed < needed:
                freed += size_of(folder)
                shutil.rmtree(folder, ignore_errors=True)
    return freed


def _remove_abandoned(root: Path) -> None:
    """Delete the half-written files that killed runs leave."""
    for pattern in (f"*/.*{PARTIAL_SUFFIX}", f"*/*/.*{PARTIAL_SUFFIX}"):
        for partial in root.glob(pattern):
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > SECONDS_UNTIL_ABANDONED:
                    partial.unlink()
