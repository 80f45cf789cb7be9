"""Our own groups.csv as labels: telling what its user wrote from what the model guessed."""

import re
from collections.abc import Callable, Mapping
from enum import Enum, auto
from pathlib import Path

from gcdbench.runtime.console import notice

# For a table, the group that the run which wrote it gave each content key.
Earlier = Callable[[Path], Mapping[int, str] | None]

NO_GROUP = "none of these"
_NUMBERED = re.compile(r"new-\d+")


class Origin(Enum):
    """In rising order of weight."""

    GUESS = auto()  # Or a row that names no group.
    UNSURE = auto()  # A guess or a correction.
    KEPT = auto()  # A label of the earlier run.
    USER = auto()


def origins(table: Path, rows: list[tuple[int | None, str, str]], earlier: Earlier) -> list[Origin]:
    """For each content key, group and kind. The key is None where the photo is not there."""
    before = earlier(table) or {}
    was = [None if key is None else before.get(key) for key, _, _ in rows]
    kinds = [kind.lower() for _, _, kind in rows]
    if any(
        k == "new" and w and not _NUMBERED.fullmatch(w) for k, w in zip(kinds, was, strict=True)
    ):
        # A later run's model, in which corrections would pass for its own guesses.
        was = [None] * len(rows)
    groups = [group for _, group, _ in rows]
    found = list(map(_origin, groups, kinds, was))
    unsure = sum(
        o is Origin.UNSURE and row[0] is not None for o, row in zip(found, rows, strict=True)
    )
    if unsure:
        notice(
            f"{table}: taking {unsure:,} rows of the kind 'known' as labels, since no model was "
            "found that tells corrections from guesses. To leave the guesses out, keep the table "
            "in the folder of the run that wrote it, or delete their rows."
        )
    if cleared := sum(k == "known" and _is_no_group(g) for k, g in zip(kinds, groups, strict=True)):
        notice(
            f"{table}: {cleared:,} photos were taken out of a known class and given no other, so "
            "they may go back to it. Give them a name to prevent that."
        )
    return found


def _origin(group: str, kind: str, was: str | None) -> Origin:
    if _is_no_group(group):
        return Origin.GUESS
    changed = was is not None and group.split() != was.split()
    if kind == "labelled":
        return Origin.USER if changed else Origin.KEPT
    if kind == "known":
        return Origin.UNSURE if was is None else Origin.USER if changed else Origin.GUESS
    if kind == "none" or changed or not _NUMBERED.fullmatch(group):
        return Origin.USER
    return Origin.GUESS


def _is_no_group(group: str) -> bool:
    return group.lower() in ("", NO_GROUP)
