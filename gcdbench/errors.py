"""Errors that a user can act on. The CLI prints them without a traceback."""

import difflib
import os
import traceback
from collections.abc import Iterable, Sequence


class GcdbenchError(Exception):
    """Bad input or a missing resource. The message names the cause and the way out."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> GcdbenchError:
    """The error for a misspelt name, with the closest valid one."""
    valid = sorted(choices)
    closest = difflib.get_close_matches(name.lower(), valid, n=1, cutoff=0.5)
    hint = f" Did you mean '{closest[0]}'?" if closest else ""
    return GcdbenchError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(valid)}.")


def listing(items: Sequence[object], most: int = 50) -> str:
    """Items on indented lines of their own."""
    more = [f"... and {len(items) - most:,} more"] if len(items) > most else []
    return "".join(f"\n  {item}" for item in [*items[:most], *more])


def describe(error: BaseException) -> str:
    """One line on any error. GCDBENCH_DEBUG=1 gives the whole traceback."""
    if os.environ.get("GCDBENCH_DEBUG"):
        return "".join(traceback.format_exception(error))
    if isinstance(error, GcdbenchError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    where = f" ({os.path.basename(own[-1].filename)}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{'' if isinstance(error, SyntaxError) else where}"
