"""An ablation: the settings that vary leave the rows' names, and get a column each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from gcdbench.errors import GcdbenchError, unknown
from gcdbench.report import names, settings
from gcdbench.report.entries import Entry
from gcdbench.report.options import Options
from gcdbench.report.rows import Row
from gcdbench.runtime.console import printable

TICK = "\N{CHECK MARK}"


def ablated(entries: Sequence[Entry], options: Options) -> list[Entry]:
    """The tables in which a setting varies. A method without variants stays if it was named."""
    kept: list[Entry] = []
    keys: set[str] = set()
    for _, group in groupby(entries, lambda entry: entry.board):
        alike = list(group)
        if varying := settings.varying(alike):
            kept += [e for e in alike if e.method in varying or options.methods or options.rows]
            keys.update(*varying.values())
    if not kept:
        raise GcdbenchError(
            "No setting varies among these results, so there is no ablation. "
            "Run some variants, as with --set METHOD.KEY=true,false."
        )
    if strangers := _new_names(options, keys).keys() - keys:
        raise unknown("setting among those that vary:", min(strangers), keys)
    return kept


def setting_headings(entries: Sequence[Entry], options: Options) -> dict[str, str]:
    """The heading of each setting that varies. Those that the user named come first."""
    keys = [key for own in settings.varying(entries).values() for key in own]
    new_names = _new_names(options, set(keys))
    return {k: printable(new_names.get(k) or k) for k in [*new_names, *keys] if k in keys}


def setting_text(entry: Entry, key: str, others: Sequence[Entry]) -> str | None:
    """None if the method has no such setting."""
    value = _value(entry, key, others)
    if isinstance(value, bool):
        return TICK * value
    return None if value is ... else printable(settings.text(value))


def without_settings(row: Row, keys: Sequence[str]) -> Row:
    label = row.label
    for key, value in settings.changed(row.first).items():
        if key in keys and not row.is_renamed:
            label = label.replace(printable(f" {key}={value}"), "", 1)
    return replace(row, label=label)


def built_up(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """From the fewest ticks to the most, so that the whole method comes last."""
    entries = [row.first for row in rows]

    def order(row: Row) -> tuple[Any, ...]:
        values = [_value(row.first, key, entries) for key in keys]
        return (
            row.first.backbone,
            any(value is not ... for value in values),
            row.first.method,
            sum(value is True for value in values),
            [settings.order(not v if isinstance(v, bool) else v) for v in values],
        )

    return sorted(rows, key=order)


def _value(entry: Entry, key: str, others: Sequence[Entry]) -> Any:
    if key in (values := settings.values(entry)) or not entry.results:
        return values.get(key, ...)
    # A result does not hold the defaults of the run that it started from.
    for other in others:
        if other.method == entry.method and key in (changed := settings.changed(other)):
            return not changed[key] if isinstance(changed[key], bool) else "default"
    return ...


def _new_names(options: Options, keys: set[str]) -> dict[str, str]:
    return dict(names.split_new_name(text, keys.__contains__) for text in options.columns)
