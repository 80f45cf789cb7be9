"""The cache folder and its disk budget. Only files that we wrote are counted or deleted."""

import math
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gcdbench.errors import GcdbenchError, describe
from gcdbench.storage.ownership import is_partial, own_files, remove
from gcdbench.storage.ownership import own as own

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


def size(kind: str) -> int:
    return sum(_sizes(own_files(cache_root() / kind)))


def claim(kind: str, name: str) -> Path:
    """The folder of one cache entry, which this process will not evict."""
    folder = cache_root() / kind / name
    _in_use.add(folder)
    with suppress(OSError):
        os.utime(folder)
    return folder


def reserve(kind: str, wanted: int) -> bool:
    """Whether `wanted` more bytes fit, after evicting the least recently used entries."""
    root = cache_root()
    root.mkdir(parents=True, exist_ok=True)
    scanned, used = _last_scan.get(root, (-math.inf, 0))
    if time.monotonic() - scanned > SECONDS_BETWEEN_SCANS:
        _remove_abandoned(root)
        scanned, used = time.monotonic(), sum(map(size, BUDGET_SHARE))
    room = int(min(budget() * BUDGET_SHARE[kind] - used, shutil.disk_usage(root).free - KEEP_FREE))
    if room < wanted:
        freed = _evict(root, kind, wanted - room)
        room, used = room + freed, used - freed
    _last_scan[root] = (scanned, used + wanted * (wanted <= room))
    return wanted <= room


def clear(kinds: Iterable[str]) -> None:
    _last_scan.clear()
    for folder in (cache_root() / kind for kind in kinds):
        try:
            remove(list(own_files(folder)), folder)
        except OSError as error:
            raise GcdbenchError(f"Could not clear {folder}. {describe(error)}") from error


def _sizes(files: Iterable[Path]) -> Iterator[int]:
    for path in files:
        with suppress(OSError):  # Another run may remove it first.
            yield path.lstat().st_size


def _evict(root: Path, kind: str, needed: int) -> int:
    freed = 0
    for victim in list(BUDGET_SHARE)[: list(BUDGET_SHARE).index(kind) + 1]:
        entries = defaultdict(list)
        for path in own_files(root / victim):
            entries[path.parent].append(path)
        for folder in sorted(set(entries) - _in_use, key=os.path.getmtime):
            if freed < needed:
                with suppress(OSError):  # In a shared cache, it may be another user's.
                    held = sum(_sizes(entries[folder]))
                    remove(entries[folder], root / victim)
                    freed += held
    return freed


def _remove_abandoned(root: Path) -> None:
    """Delete the half-written files that killed runs leave. Half a download can be resumed."""
    for kind in set(KINDS) - {"downloads"}:
        for path in filter(is_partial, own_files(root / kind)):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > SECONDS_UNTIL_ABANDONED:
                    path.unlink()
