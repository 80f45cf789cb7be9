"""What a row is called in a table, and the names that a user may call it by."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product

from gcdbench.report.entries import EARLIER, Entry
from gcdbench.report.options import AS
from gcdbench.report.records import run_facts
from gcdbench.results.schema import Result
from gcdbench.runtime.console import printable


def labels(entries: Sequence[Entry]) -> list[str]:
    """Names, with whatever tells them from the same name among the other entries."""
    revisions, external = defaultdict(set), {e.name for e in entries if e.kind == "external"}
    for entry in filter(_is_ours, entries):
        revisions[entry.method, entry.is_earlier].add(_revision(entry))
    shown = []
    for entry in entries:
        label = _name(entry)
        if _is_ours(entry) and len(known := revisions[entry.method, entry.is_earlier]) > 1:
            version, code = _revision(entry)
            label += version if len(dict(known)) == len(known) else code
        if entry.kind != "measured" or label in external:
            label += _kind(entry)
        shown.append(printable(label + _engine(entry)))
    return shown


def spellings(entry: Entry) -> set[str]:
    """Every label that any table could give it."""
    revisions = ("", *_revision(entry)) if _is_ours(entry) else ("",)
    parts = product({entry.name, _name(entry)}, revisions, ("", _kind(entry)), ("", _engine(entry)))
    return {spelling for each in map("".join, parts) for spelling in (each, printable(each))}


def marks(entry: Entry) -> str:
    """What stays on a row that is not one of today's plain runs, whatever a user calls it."""
    kind = "" if entry.kind == "measured" else _kind(entry)
    return f" ({EARLIER})" * entry.is_earlier + kind + _engine(entry)


def conditions(result: Result) -> dict[str, str]:
    """In words, what can differ between runs with the same name."""
    facts = run_facts(result)
    return {
        "resolution": f"{facts['resolution'] or 'unknown'} px",
        "views": f"{facts['views'] or 'fresh'} views",
        "precision": facts["precision"] or "unknown precision",
        "captions": f"captions: {facts['captions'] or 'none'}",
    }


def split_at_commas(texts: Sequence[str], known: set[str]) -> set[str]:
    return set(listed(texts, known))


def listed(texts: Sequence[str], known: set[str]) -> list[str]:
    """Names from lists joined by commas, though a known name may hold commas itself."""
    names = []
    for parts in (text.split(",") for text in texts):
        while parts:
            lengths = range(len(parts), 0, -1)
            length = next((n for n in lengths if ",".join(parts[:n]).strip() in known), 1)
            names.append(",".join(parts[:length]).strip())
            parts = parts[length:]
    return [name for name in names if name]


def split_new_name(text: str, is_known: Callable[[str], bool]) -> tuple[str, str]:
    """The two sides of "NAME as NEW NAME", though either may hold that word itself."""
    parts = text.split(AS)
    lengths = range(len(parts), 1, -1)
    length = next((n for n in lengths if is_known(AS.join(parts[:n]).strip())), 1)
    return AS.join(parts[:length]).strip(), AS.join(parts[length:]).strip()


def _name(entry: Entry) -> str:
    return entry.name + f" ({EARLIER})" * entry.is_earlier


def _is_ours(entry: Entry) -> bool:
    return entry.kind in ("measured", "oracle", EARLIER)


def _revision(entry: Entry) -> tuple[str, str]:
    run = entry.results[0].run
    return f" v{run.method_version}", f" @{run.code[:6]}"


def _kind(entry: Entry) -> str:
    return "" if entry.kind == EARLIER else f" ({entry.kind})"


def _engine(entry: Entry) -> str:
    return "" if entry.engine is None else f" (engine {entry.engine})"
