"""What a run cost: its own time, and the time of cached or shared work that it reused."""

import time
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Clock:
    """Accounts for one run, whose steps are interleaved with those of other runs, or for one
    piece of work within a run."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.reused_seconds = 0.0
        self._paid: dict[Hashable, set[int]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token, start = _running.set((*_running.get(), self)), time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - start
            _running.reset(token)


_running: ContextVar[tuple[Clock, ...]] = ContextVar("running", default=())


def charge(work: Hashable, seconds_each: float, items: Collection[int] = (0,)) -> None:
    """Charge each running clock for those items of `work` that it has not yet paid for."""
    for clock in _running.get():
        paid = clock._paid.setdefault(work, set())
        before = len(paid)
        paid.update(items)
        clock.reused_seconds += seconds_each * (len(paid) - before)
