"""What a run cost: its own time, and the time of cached or shared work that it reused."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Clock:
    """Accounts for one run, whose steps are interleaved with those of other runs, or for one
    piece of work within a run."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.reused_seconds = 0.0
        self._counted: dict[Hashable, int] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token, start = _running.set((*_running.get(), self)), time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - start
            _running.reset(token)


_running: ContextVar[tuple[Clock, ...]] = ContextVar("running", default=())


def charge(work: Hashable, seconds_each: float, items: int = 1) -> None:
    """Charge each running clock, once ever, for each item of `work` whose bit is set in `items`."""
    for clock in _running.get():
        counted = clock._counted.get(work, 0)
        clock.reused_seconds += seconds_each * (items & ~counted).bit_count()
        clock._counted[work] = counted | items
