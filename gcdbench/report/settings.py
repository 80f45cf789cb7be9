"""The settings of entries: their values, and which of them vary."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gcdbench.authoring.settings import TrainingSettings
from gcdbench.report.entries import Entry

# A result leaves this one out while it has its default.
_UNSTORED = {"batches_per_step": TrainingSettings().batches_per_step}


def changed(entry: Entry) -> dict[str, Any]:
    return entry.results[0].changed if entry.results else {}


def values(entry: Entry) -> dict[str, Any]:
    """Every setting that the result holds, under the key that a row's name would give it."""
    if not entry.results:
        return {}
    stored = entry.results[0].run.settings
    trained, _, assigning = entry.method.rpartition(" + ")
    if trained:
        return {f"{assigning}.{key}": value for key, value in stored.items()} | changed(entry)
    return (_UNSTORED if "batch_size" in stored else {}) | stored | changed(entry)


def varying(entries: Iterable[Entry]) -> dict[str, list[str]]:
    """For each method with several variants, the settings that a user has set differently."""
    variants = defaultdict(list)
    for entry in entries:
        if entry.results:
            variants[entry.method].append(entry)
    found = {}
    for method, own in variants.items():
        keys = dict.fromkeys(key for entry in own for key in changed(entry))
        # An ellipsis stands for the default, which may depend on the data set.
        if differing := [k for k in keys if len({repr(changed(e).get(k, ...)) for e in own}) > 1]:
            declared = {key: place for place, key in enumerate(values(own[0]))}
            found[method] = sorted(differing, key=lambda key: declared.get(key, len(declared)))
    return found


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def order(value: Any) -> tuple[bool, float, str]:
    """Sorts numbers by size, and after them all else by the alphabet."""
    return (False, value, "") if is_number(value) else (True, 0, str(value))
