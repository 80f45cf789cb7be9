"""Notices and progress bars. All go to standard error, which leaves standard output to data."""

import math
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

SECONDS_BETWEEN_DRAWINGS, SECONDS_BETWEEN_LOG_LINES = 1, 30

# Markup is off because messages quote users' names, which may hold [brackets].
console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(12),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    TextColumn("{task.fields[status]}", markup=False, table_column=Column(overflow="fold")),
    console=console,
    transient=True,
    refresh_per_second=2,
    redirect_stdout=False,
    disable=not console.is_terminal,
)


def printable(text: str) -> str:
    """Spell out control characters, so that no name can steer a terminal or break a table."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def notice(message: str, style: str | None = None) -> None:
    console.print("\n".join(map(printable, message.split("\n"))), style=style, soft_wrap=True)


@contextmanager
def silenced() -> Iterator[None]:
    was_quiet, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = was_quiet


@contextmanager
def progress(
    description: str, total: int, status: Callable[[], str] = str
) -> Iterator[Callable[[int], None]]:
    """Yields `advance(amount)`. Draws a bar on a terminal, and logs a line now and then if not.

    `status` is asked only when its text will be shown, since it may have to wait for a GPU.
    """
    bar, is_drawn = _bars.add_task(description, total=total, status=""), console.is_terminal
    done, shown = 0, -math.inf if is_drawn else time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        _bars.advance(bar, amount)
        pause = SECONDS_BETWEEN_DRAWINGS if is_drawn else SECONDS_BETWEEN_LOG_LINES
        if done >= total or time.monotonic() - shown < pause:
            return
        shown = time.monotonic()
        if is_drawn:
            _bars.update(bar, status=printable(status()))
            _bars.start()
        else:
            notice(f"{description}: {done:,}/{total:,} {status()}".rstrip())

    try:
        yield advance
    finally:
        _bars.remove_task(bar)
        if is_drawn and not _bars.tasks:
            _bars.stop()


def duration(seconds: float) -> str:
    """A time to about two figures: 45 s, 12 min, 3.5 h."""
    if seconds < 99.5:
        return f"{seconds:.0f} s" if seconds >= 1 else "<1 s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
