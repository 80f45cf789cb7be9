"""A table's rows: the usual ones, or those that a user has picked, ordered and renamed."""

import difflib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gcdbench.errors import GcdbenchError, listing
from gcdbench.report import names
from gcdbench.report.entries import Data, Entry
from gcdbench.report.options import METRICS, Options
from gcdbench.report.records import run_facts
from gcdbench.runtime.console import printable


@dataclass(frozen=True)
class Row:
    label: str
    entries: dict[Data, Entry]
    is_renamed: bool = False

    @property
    def first(self) -> Entry:
        return next(iter(self.entries.values()))


@dataclass(frozen=True)
class Pick:
    """What one `--row` asks for."""

    name: str
    new_name: str
    entries: list[Entry]


def picks(entries: Sequence[Entry], options: Options) -> list[Pick]:
    found = []
    for text in options.rows:
        name, new_name = names.split_new_name(text, lambda name: bool(_fitting(name, entries)))
        if not (fitting := _fitting(name, entries)):
            raise _unknown_row(name, names.labels(entries))
        found.append(Pick(name, new_name, _plainest(fitting)))
    return found


def highlighted(entries: Sequence[Entry], picked: Sequence[Pick], options: Options) -> set[Entry]:
    found = set()
    for name in options.highlight:
        renamed = [entry for pick in picked if pick.new_name == name for entry in pick.entries]
        if not (fitting := renamed or _fitting(name, entries)):
            raise _unknown_row(name, [*(p.new_name for p in picked), *names.labels(entries)])
        found.update(_plainest(fitting))
    return found


def make_rows(entries: Sequence[Entry], picked: Sequence[Pick], options: Options) -> list[Row]:
    """The picked rows of one table, and then the usual rows of whatever no pick names."""
    named = {entry for pick in picked for entry in pick.entries}
    others = _usual_rows([e for e in entries if e not in named], METRICS[options.metric][0])
    if not picked:
        return others
    rows = _picked_rows(entries, picked) + others
    if len({row.label for row in rows}) == len(rows):
        return rows
    # A name that stands under several backbones is ranked in each, so each gets a section.
    backbones = list(dict.fromkeys(row.first.backbone for row in rows))
    return sorted(rows, key=lambda row: backbones.index(row.first.backbone))


def _usual_rows(entries: Sequence[Entry], score: str) -> list[Row]:
    """One variant of a method across data sets. Entries that would share a cell get a row each."""
    variants: dict[Hashable, list[dict[Data, Entry]]] = defaultdict(list)
    for entry in entries:
        alike = variants[_variant(entry)]
        if (row := next((row for row in alike if entry.data not in row), None)) is None:
            alike.append(row := {})
        row[entry.data] = entry
    places = {data: place for place, data in enumerate(dict.fromkeys(e.data for e in entries))}

    def order(row: dict[Data, Entry]) -> tuple[str, bool, int, float]:
        data, entry = next(iter(row.items()))
        return entry.backbone, entry.kind == "quoted", places[data], -(entry.mean(score) or 0.0)

    rows = sorted((row for alike in variants.values() for row in alike), key=order)
    return list(map(Row, names.labels([next(iter(row.values())) for row in rows]), rows))


def _variant(entry: Entry) -> Hashable:
    facts = run_facts(entry.results[0]) if entry.results else {}
    told_apart = map(facts.get, ("version", "code", "engine", "precision", "views"))
    return entry.name, entry.backbone, entry.kind, entry.source, *told_apart


def _picked_rows(entries: Sequence[Entry], picked: Sequence[Pick]) -> list[Row]:
    """Picks with one new name share a row, such as settings tuned for each data set."""
    label = dict(zip(entries, names.labels(entries), strict=True))
    rows: dict[Hashable, Row] = {}
    for pick in picked:
        by_backbone = defaultdict(list)
        for entry in filter(label.__contains__, pick.entries):
            by_backbone[entry.backbone].append(entry)
        for backbone, own in by_backbone.items():
            if len({e.data for e in own}) < len(own) or len(set(map(_variant, own))) > 1:
                choices = listing(_full_names(own))
                raise GcdbenchError(
                    f"'{pick.name}' names several rows on {backbone} under the "
                    f"{own[0].board.title}. Give one of:{choices}"
                )
            first = own[0]
            shown = printable(pick.new_name + names.marks(first)) if pick.new_name else label[first]
            key = shown, backbone, first.kind, first.engine, "" if pick.new_name else pick.name
            row = rows.setdefault(key, Row(shown, {}, bool(pick.new_name)))
            for entry in own:
                if row.entries.setdefault(entry.data, entry) is not entry:
                    raise GcdbenchError(
                        f"Two rows named '{shown}' have a figure for {entry.data.name}. "
                        "Give them different names."
                    )
    return [
        Row(row.label, {e.data: e for e in entries if row.entries.get(e.data) is e}, row.is_renamed)
        for row in rows.values()
    ]


def _fitting(name: str, entries: Sequence[Entry]) -> list[Entry]:
    """By a row's name, which may end in details, as in `gcd (quoted) [dino; GCD repo README]`."""
    found = []
    for entry in (e for e in entries if name.startswith((e.name, printable(e.name)))):
        for spelling in filter(name.startswith, names.spellings(entry)):
            rest = name.removeprefix(spelling)
            has_details = rest.startswith(" [") and rest.endswith("]")
            if not rest or (has_details and {*rest[2:-1].split("; ")} <= {*_details(entry)}):
                found.append(entry)
                break
    return found


def _plainest(entries: list[Entry]) -> list[Entry]:
    """A marked row counts only when the name asks for it, or when no other fits."""
    entries = [e for e in entries if e.kind != "quoted"] or entries
    entries = [e for e in entries if e.engine is None and e.kind != "oracle"] or entries
    return [e for e in entries if not e.is_earlier] or entries


def _details(entry: Entry) -> list[str]:
    if not entry.results:
        return [entry.backbone, entry.source or ""]
    result = entry.results[0]
    return [entry.backbone, *names.conditions(result).values(), f"run {result.run.id[:6]}"]


def _full_names(entries: Sequence[Entry]) -> list[str]:
    """Labels, with the details that tell them apart. A run's id is the last resort."""
    rows = list(zip(names.labels(entries), map(_details, entries), entries, strict=True))
    full = []
    for label, details, entry in rows:
        rivals = [(others, e) for other, others, e in rows if other == label and e is not entry]
        told = [d for d in details if any(d not in others for others, _ in rivals)]
        has_twin = any(e.data == entry.data and others[:-1] == details[:-1] for others, e in rivals)
        if entry.results and not has_twin:
            told = [detail for detail in told if detail != details[-1]]
        full.append(f"{label} [{'; '.join(told)}]" if told else label)
    return sorted(set(full))


def _unknown_row(name: str, labels: Sequence[str]) -> GcdbenchError:
    nearest = difflib.get_close_matches(name, set(labels) - {""}, n=8, cutoff=0)
    return GcdbenchError(
        f"There is no row '{name}' among these results. "
        f"To rename one, write --row 'ROW as NAME'. The nearest are:{listing(nearest)}"
    )
