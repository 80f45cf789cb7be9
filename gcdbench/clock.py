"""What a run cost: its own time, and the time of cached or shared work that it reused."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Clock:
    """Accounts for one run, whose steps are interleaved with those of other runs."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.reused_seconds = 0.0
        self._counted: dict[Hashable, int] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token, start = _running.set(self), time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - start
            _running.reset(token)


_running: ContextVar[Clock | None] = ContextVar("running", default=None)


def cold_time() -> float:
    """A time in seconds that also advances by the work which the running clock reuses."""
    clock = _running.get()
    return time.perf_counter() + (clock.reused_seconds if clock else 0.0)


def charge(work: Hashable, seconds_each: float, items: int = 1) -> None:
    """Charge the running clock, once ever, for each item of `work` whose bit is set in `items`."""
    if clock := _running.get():
        counted = clock._counted.get(work, 0)
        clock.reused_seconds += seconds_each * (items & ~counted).bit_count()
        clock._counted[work] = counted | items
