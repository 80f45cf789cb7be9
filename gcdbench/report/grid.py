"""The layout that every written table shares: methods as rows, data sets as column groups."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from gcdbench.report import names
from gcdbench.report.entries import Data, Entry
from gcdbench.report.options import METRICS, Options
from gcdbench.report.records import entry_record
from gcdbench.results.schema import UNKNOWN_BACKBONE
from gcdbench.runtime.console import duration, printable

MISSING = "\N{EN DASH}"
PLUS_MINUS = "\N{PLUS-MINUS SIGN}"
LEGEND = "Best is bold and second best {}, within each backbone."
HEADINGS = {"calinski_harabasz": "CH"}
# Facts that are told only where the rows of a table differ in them.
TOLD_IF_DIFFERENT = {"views": "{} views", "precision": "{}"}

Row = dict[Data, Entry]


@dataclass(frozen=True)
class Cell:
    text: str
    spread: str = ""
    rank: int = 0  # 1 for the best within its backbone and data set, 2 for the second.
    value: float | None = None  # To sort by.


@dataclass(frozen=True)
class Column:
    heading: str
    group: str = ""
    numeric: bool = True


@dataclass(frozen=True)
class Line:
    cells: list[Cell]  # The method's label comes first.
    notes: str
    kind: str
    starts_backbone: bool


@dataclass(frozen=True)
class Grid:
    title: str
    columns: list[Column]
    lines: list[Line]
    footnotes: list[str]
    entries: list[tuple[str, Entry]] = field(repr=False)  # Each with its row's label.

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each run of columns under one heading, and its length."""
        return [(name, len(list(run))) for name, run in groupby(c.group for c in self.columns)]

    @property
    def datasets(self) -> list[str]:
        return [name for name, _ in self.groups if name]

    @property
    def heading(self) -> str:
        """The title, with the data set if there is only one."""
        return self.title if len(self.datasets) > 1 else f"{self.datasets[0]}: {self.title}"

    @cached_property
    def note_numbers(self) -> dict[str, int]:
        notes = dict.fromkeys(line.notes for line in self.lines if line.notes)
        return {note: number for number, note in enumerate(notes, 1)}


def make_grids(entries: Sequence[Entry], options: Options, datasets_across: int = 4) -> list[Grid]:
    grids = []
    for _, group in groupby(entries, lambda entry: entry.board):
        alike = list(group)
        titles = _data_titles(alike)
        for start in range(0, len(titles), datasets_across):
            shown = dict(list(titles.items())[start : start + datasets_across])
            grids.append(_grid([entry for entry in alike if entry.data in shown], shown, options))
    return grids


def _data_titles(entries: Sequence[Entry]) -> dict[Data, str]:
    columns = sorted({entry.data for entry in entries})
    copies = Counter(data.name for data in columns)
    return {
        data: printable(
            data.name
            + (f" #{data.fingerprint[:3]}{data.fingerprint[-3:]}" * (copies[data.name] > 1))
        )
        for data in columns
    }


def _grid(entries: list[Entry], titles: dict[Data, str], options: Options) -> Grid:
    records = {entry: entry_record(entry) for entry in entries}
    scores, ranks = METRICS[options.metric], _ranks(entries, METRICS[options.metric])
    rows = _rows(entries, records, scores[0])
    labels = names.labels([next(iter(row.values())) for row in rows])

    facts: dict[str, tuple[str, Callable[[Any], str]]] = {
        "Px": ("resolution", str),
        "Steps": ("steps", "{:,}".format),
        "K": ("clusters", "{:.0f}".format),
        "Seeds": ("seeds", str),
        "Time": ("seconds", duration),
    }
    if entries[0].board.k != "estimate":
        del facts["K"]
    for heading in ("Px", "Steps"):
        if not any(record[facts[heading][0]] for record in records.values()):
            del facts[heading]
    columns = [Column("Method", numeric=False), Column("Backbone", numeric=False)]
    columns += [
        Column(HEADINGS.get(s, s.upper()), title) for title in titles.values() for s in scores
    ]
    columns += [Column(heading) for heading in facts]

    varying = [
        key for key in TOLD_IF_DIFFERENT if len({r[key] for r in records.values()} - {None}) > 1
    ]
    if any(record["views"] and record["preset"] == "paper" for record in records.values()):
        varying = list(dict.fromkeys(["views", *varying]))
    lines, previous = [], None
    for row, label in zip(rows, labels, strict=True):
        first, own = next(iter(row.values())), [records[entry] for entry in row.values()]
        cells = [Cell(label), Cell(printable(first.backbone))]
        cells += [_score_cell(row.get(data), score, ranks) for data in titles for score in scores]
        cells += [
            _fact_cell([record[key] for record in own], write) for key, write in facts.values()
        ]
        lines.append(Line(cells, _notes(own, varying), first.kind, first.backbone != previous))
        previous = first.backbone
    metric = "" if options.metric == "standard" else f", {options.metric} metric"
    labelled = [(label, e) for row, label in zip(rows, labels, strict=True) for e in row.values()]
    return Grid(
        printable(entries[0].board.title + metric),
        columns,
        lines,
        _footnotes(entries, titles, options),
        labelled,
    )


def _rows(entries: list[Entry], records: dict[Entry, dict[str, Any]], score: str) -> list[Row]:
    """One variant of a method across data sets. Entries that would share a cell get a row each."""
    variants: dict[Hashable, list[Row]] = defaultdict(list)
    for entry in entries:
        told_apart = (
            "backbone",
            "kind",
            "source",
            "version",
            "code",
            "engine",
            "precision",
            "views",
        )
        rows = variants[entry.name, *(records[entry][key] for key in told_apart)]
        if (row := next((row for row in rows if entry.data not in row), None)) is None:
            rows.append(row := {})
        row[entry.data] = entry

    def order(row: Row) -> tuple[str, bool, Data, float]:
        data, entry = min(row.items())
        return entry.backbone, entry.kind == "quoted", data, -(entry.mean(score) or 0.0)

    return sorted((row for rows in variants.values() for row in rows), key=order)


def _ranks(entries: list[Entry], scores: Sequence[str]) -> dict[tuple[Entry, str], int]:
    """Oracle and quoted figures are never ranked, and nothing is ranked across backbones."""
    rivals = defaultdict(list)
    for entry in entries:
        is_ranked = entry.kind in ("measured", "external") and entry.engine is None
        if is_ranked and entry.backbone != UNKNOWN_BACKBONE:
            rivals[entry.data, entry.backbone].append(entry)
    ranks: dict[tuple[Entry, str], int] = {}
    for group in rivals.values():
        for score in scores:
            shown = {e: round(mean, 1) for e in group if (mean := e.mean(score)) is not None}
            places = sorted(set(shown.values()), reverse=True)[: min(2, len(shown) - 1)]
            ranks |= {(e, score): places.index(v) + 1 for e, v in shown.items() if v in places}
    return ranks


def _score_cell(entry: Entry | None, score: str, ranks: dict[tuple[Entry, str], int]) -> Cell:
    if entry is None or (mean := entry.mean(score)) is None:
        return Cell(MISSING)
    spread = entry.spread(score)
    return Cell(
        f"{mean:.1f}", "" if spread is None else f"{spread:.1f}", ranks.get((entry, score), 0), mean
    )


def _fact_cell(values: list[Any], write: Callable[[Any], str]) -> Cell:
    """One value, or one for each of the row's data sets if they differ."""
    texts = [MISSING if value is None else write(value) for value in values]
    return Cell(texts[0] if len(set(texts)) == 1 else " / ".join(texts), value=values[0])


def _notes(records: list[dict[str, Any]], varying: list[str]) -> str:
    notes = []
    for record in records:
        notes += [record["notes"], record["captions"] and f"captions: {record['captions']}"]
        notes += [TOLD_IF_DIFFERENT[key].format(record[key]) for key in varying if record[key]]
        if record["source"]:
            notes += [record["source"], f"checkpoint {record['rule']}"]
        if record["gap"] is not None:
            notes.append(f"ours {record['gap']:+.1f} ALL on {record['dataset']}")
    return printable("; ".join(dict.fromkeys(filter(None, notes))))


def _footnotes(entries: list[Entry], titles: dict[Data, str], options: Options) -> list[str]:
    notes = []
    for data, record in {e.data: e.results[0].run.data for e in entries if e.results}.items():
        sizes = f"{record.labelled:,} labelled and {record.unlabelled:,} scored images"
        classes = f"{record.known_classes} of {record.classes} classes known"
        notes.append(printable(f"{titles[data]}: {sizes}; {classes}. {record.note or ''}".strip()))
    kinds = {entry.kind for entry in entries}
    if any(len(entry.scores) > 1 for entry in entries):
        notes.append(f"Mean {PLUS_MINUS} standard deviation over seeds.")
    if any(entry.engine is not None for entry in entries):
        notes.append(
            "Rows with an engine are from a release that predicted differently, and are not ranked."
        )
    if "oracle" in kinds:
        notes.append(
            "Oracle rows pick the epoch with the best NEW on the hidden labels, and are not ranked."
        )
    elif options.oracle:
        notes.append(
            "No run here has a curve to pick an oracle epoch from. Record one with --curve."
        )
    if "quoted" in kinds:
        short = " They follow the full recipe, and our runs here do not." * (
            entries[0].board.preset != "paper"
        )
        notes.append(f"Quoted rows are published figures, and are not ranked.{short}")
    return notes
