"""What a cache entry's rows took to make, so that a run which reuses them can count that time."""

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numpy.typing import NDArray

from gcdbench.runtime.clock import Clock, charge
from gcdbench.storage.files import atomic_write, fingerprint
from gcdbench.storage.ownership import OWN_SUFFIX
from gcdbench.storage.row_cache import Keys, Positions, RowCache

SECONDS_BETWEEN_WRITES = 5
Rows = TypeVar("Rows")


class Tariff:
    """The mean time of a row. It is kept in a file beside the rows, and is evicted with them."""

    def __init__(self, entry: RowCache) -> None:
        self.entry, self._path = entry, entry.folder / f"{fingerprint('seconds')}{OWN_SUFFIX}"
        self._seconds, self._rows, self._written = 0.0, 0, -math.inf

    def fetch(
        self, keys: Keys, compute: Callable[[Positions], NDArray[Any]], **options: Any
    ) -> NDArray[Any]:
        """`RowCache.fetch`, on the clock."""
        rows = self.entry.fetch(
            keys, lambda at: self.make(keys[at], lambda: compute(at)), **options
        )
        self.charge(keys)
        return rows

    def make(self, keys: Keys, compute: Callable[[], Rows]) -> Rows:
        # The run's own clock would leave out inputs that the run has already paid for.
        with (clock := Clock()).running():
            rows = compute()
        charge(self._path, 0.0, keys.tolist())  # Already on this run's own clock.
        self._read()
        self._seconds += clock.seconds + clock.reused_seconds
        self._rows += len(keys)
        if time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
            self._written = time.monotonic()
            with suppress(OSError), atomic_write(self._path) as file:
                file.write(json.dumps([self._seconds, self._rows]).encode())
        return rows

    def charge(self, keys: Keys) -> None:
        self._read()
        charge(self._path, self._seconds / max(self._rows, 1), keys.tolist())

    def _read(self) -> None:
        if not self._rows:
            with suppress(OSError, ValueError, TypeError):
                seconds, rows = json.loads(self._path.read_bytes())
                self._seconds, self._rows = float(seconds), int(rows)
