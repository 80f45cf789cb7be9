"""The layout that every written table shares: methods as rows, data sets as column groups."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from gcdbench.report import ablation
from gcdbench.report.entries import Data, Entry
from gcdbench.report.headings import backbone_in_print, data_titles
from gcdbench.report.mean import means
from gcdbench.report.options import METRICS, Options
from gcdbench.report.records import entry_record
from gcdbench.report.rows import Pick, Row, highlighted, make_rows, picks
from gcdbench.results.schema import UNKNOWN_BACKBONE
from gcdbench.runtime.console import duration, printable

MISSING = "\N{EN DASH}"
PLUS_MINUS = "\N{PLUS-MINUS SIGN}"
POINTER = "\N{RIGHTWARDS ARROW}"  # At a highlighted row, where it cannot be shaded.
LEGEND = "Best is bold and second best {}, within each backbone."
LEGEND_OF_ONE_BACKBONE = "Best is bold and second best {}."
HEADINGS = {"calinski_harabasz": "CH"}
# Facts that are told only where the rows of a table differ in them.
TOLD_IF_DIFFERENT = {"views": "{} views", "precision": "{}", "resolution": "{} px"}
DATASETS_ACROSS = 4

Records = dict[Entry, dict[str, Any]]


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
    is_setting: bool = False


@dataclass(frozen=True)
class Line:
    cells: list[Cell]  # The method's label comes first, unless a compact table has only one.
    notes: str
    kind: str
    starts_backbone: bool
    is_highlighted: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    columns: list[Column]
    lines: list[Line]
    footnotes: list[str]
    entries: list[tuple[str, Entry]] = field(repr=False)  # Each with its row's label.
    caption: str = ""  # The user's own, which takes the title's place.
    legend: str = LEGEND

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each run of columns under one heading, and its length."""
        return [(name, len(list(run))) for name, run in groupby(c.group for c in self.columns)]

    @property
    def datasets(self) -> list[str]:
        return [name for name, _ in self.groups if name]

    @property
    def heads_groups(self) -> bool:
        """Whether the columns must name their data sets, since the heading does not."""
        return len(self.datasets) > 1 or bool(self.caption)

    @property
    def heading(self) -> str:
        """The title, with the data set if there is only one."""
        dataset = "" if self.heads_groups else f"{self.datasets[0]}: "
        return self.caption or dataset + self.title

    @cached_property
    def note_numbers(self) -> dict[str, int]:
        notes = dict.fromkeys(line.notes for line in self.lines if line.notes)
        return {note: number for number, note in enumerate(notes, 1)}

    def only(self, columns: Sequence[int]) -> "Grid":
        """The grid with the columns at these places alone."""
        lines = [replace(line, cells=[line.cells[at] for at in columns]) for line in self.lines]
        return replace(self, columns=[self.columns[at] for at in columns], lines=lines)


def make_grids(
    entries: Sequence[Entry], options: Options, datasets_across: int | None = None
) -> list[Grid]:
    """Data sets that the user chose stand in one grid, unless `datasets_across` says otherwise.
    Those of a paper's table always do."""
    picked = picks(entries, options) if entries else []
    marked = highlighted(entries, picked, options) if entries else set()
    grids = []
    for _, group in groupby(entries, lambda entry: entry.board):
        by_data = defaultdict(list)
        for entry in (alike := list(group)):
            by_data[entry.data].append(entry)
        titles = list(data_titles(alike, options).items())
        across = datasets_across or (len(titles) if options.datasets else DATASETS_ACROSS)
        across = len(titles) if options.is_for_paper else across
        for start in range(0, len(titles), across):
            shown = dict(titles[start : start + across])
            members = [entry for data in shown for entry in by_data[data]]
            grids.append(_grid(members, shown, picked, marked, options))
    return grids


def _grid(
    entries: list[Entry],
    titles: dict[Data, str],
    picked: Sequence[Pick],
    marked: set[Entry],
    options: Options,
) -> Grid:
    records = {entry: entry_record(entry) for entry in entries}
    rows = make_rows(entries, picked, options)
    settings = ablation.setting_headings(entries, options) if options.ablation else {}
    if settings:
        rows = rows if picked else ablation.built_up(rows, [*settings])
        rows = [ablation.without_settings(row, [*settings]) for row in rows]
    backbone = backbone_in_print if options.is_for_paper else str
    columns = [
        (Column("Method", numeric=False), [Cell(row.label) for row in rows]),
        (
            Column("Backbone", numeric=False),
            [Cell(printable(backbone(row.first.backbone))) for row in rows],
        ),
        *(_setting_column(key, heading, rows, entries) for key, heading in settings.items()),
        *_score_columns(rows, titles, options),
        *_fact_columns(rows, records, options),
    ]
    told = _told_facts(records, options)
    lines = [
        Line(
            [cells[at] for _, cells in columns],
            _notes([records[entry] for entry in row.entries.values()], told, options),
            row.first.kind,
            starts_backbone=at == 0 or row.first.backbone != rows[at - 1].first.backbone,
            is_highlighted=not marked.isdisjoint(row.entries.values()),
        )
        for at, row in enumerate(rows)
    ]
    metric = "" if options.metric == "standard" else f", {options.metric} metric"
    title, caption = printable(entries[0].board.title + metric), printable(options.caption.strip())
    grid = Grid(
        title,
        [column for column, _ in columns],
        lines,
        [f"Runs: {title}."] * bool(caption) + _footnotes(entries, titles, options),
        [(row.label, entry) for row in rows for entry in row.entries.values()],
        caption,
    )
    return _without_repeats(grid, bool(settings)) if options.compact else grid


def _without_repeats(grid: Grid, is_ablation: bool) -> Grid:
    """What every row would say alike is said once, below the table."""
    lines, columns, said, legend = grid.lines, grid.columns, [], grid.legend
    methods, backbones = ({line.cells[at].text for line in lines} for at in (0, 1))
    notes, dropped = {line.notes for line in lines}, set()
    if is_ablation and len(methods) == len(notes) == 1:
        said.append(f"Method: {lines[0].cells[0].text}{''.join(f'; {n}' for n in notes if n)}.")
        lines = [replace(line, notes="") for line in lines]
        dropped.add(0)
    if len(backbones) == 1:
        said.append(f"Backbone: {backbones.pop()}.")
        legend = LEGEND_OF_ONE_BACKBONE
        dropped.add(1)
    kept = [at for at in range(len(columns)) if at not in dropped]
    return replace(grid, lines=lines, footnotes=said + grid.footnotes, legend=legend).only(kept)


def _setting_column(
    key: str, heading: str, rows: Sequence[Row], entries: Sequence[Entry]
) -> tuple[Column, list[Cell]]:
    texts = ([ablation.setting_text(e, key, entries) for e in row.entries.values()] for row in rows)
    return Column(heading, numeric=False, is_setting=True), [_fact_cell(t, str) for t in texts]


def _score_columns(
    rows: Sequence[Row], titles: dict[Data, str], options: Options
) -> list[tuple[Column, list[Cell]]]:
    groups = [(title, [row.entries.get(data) for row in rows]) for data, title in titles.items()]
    if options.mean:
        groups.append(("Mean", means(rows, titles)))
    scores = METRICS[options.metric]
    ranks = _ranks([entry for _, entries in groups for entry in entries if entry], scores)
    return [
        (
            Column(HEADINGS.get(s, s.upper()), title),
            [_score_cell(e, s, ranks, options) for e in entries],
        )
        for title, entries in groups
        for s in scores
    ]


def _fact_columns(
    rows: Sequence[Row], records: Records, options: Options
) -> list[tuple[Column, list[Cell]]]:
    facts: dict[str, tuple[str, Callable[[Any], str]]] = {
        "Px": ("resolution", str),
        "Steps": ("steps", "{:,}".format),
        "K": ("clusters", "{:.0f}".format),
        "Seeds": ("seeds", str),
        "Time": ("seconds", duration),
    }
    if options.compact:
        facts = {"K": facts["K"]}
    if rows[0].first.board.k != "estimate":
        del facts["K"]
    return [
        (
            Column(heading),
            [_fact_cell([records[e][key] for e in row.entries.values()], write) for row in rows],
        )
        for heading, (key, write) in facts.items()
        if heading not in ("Px", "Steps") or any(record[key] for record in records.values())
    ]


def _told_facts(records: Records, options: Options) -> list[str]:
    keys = [key for key in TOLD_IF_DIFFERENT if options.compact or key != "resolution"]
    told = [key for key in keys if len({r[key] for r in records.values()} - {None}) > 1]
    if any(record["views"] and record["preset"] == "paper" for record in records.values()):
        return list(dict.fromkeys(["views", *told]))
    return told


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


def _score_cell(
    entry: Entry | None, score: str, ranks: dict[tuple[Entry, str], int], options: Options
) -> Cell:
    if entry is None or (mean := entry.mean(score)) is None:
        return Cell(MISSING)
    spread = None if options.no_spread else entry.spread(score)
    return Cell(
        f"{mean:.1f}", "" if spread is None else f"{spread:.1f}", ranks.get((entry, score), 0), mean
    )


def _fact_cell(values: list[Any], write: Callable[[Any], str]) -> Cell:
    """One value, or one for each of the row's data sets if they differ."""
    texts = [MISSING if value is None else write(value) for value in values]
    return Cell(texts[0] if len(set(texts)) == 1 else " / ".join(texts), value=values[0])


def _notes(records: list[dict[str, Any]], varying: list[str], options: Options) -> str:
    notes, has_one_source = [], len({record["source"] for record in records}) == 1
    for record in records:
        notes += [record["notes"], record["captions"] and f"captions: {record['captions']}"]
        notes += [TOLD_IF_DIFFERENT[key].format(record[key]) for key in varying if record[key]]
        if record["source"]:
            where = "" if has_one_source else f" for {record['dataset']}"
            notes += [record["source"] + where, f"checkpoint {record['rule']}"]
        if record["gap"] is not None and not options.compact:
            notes.append(f"ours {record['gap']:+.1f} ALL on {record['dataset']}")
    return printable("; ".join(dict.fromkeys(filter(None, notes))))


def _footnotes(entries: list[Entry], titles: dict[Data, str], options: Options) -> list[str]:
    notes = []
    splits = {e.data: e.results[0].run.data for e in entries if e.results and not options.compact}
    for data, record in splits.items():
        sizes = f"{record.labelled:,} labelled and {record.unlabelled:,} scored images"
        classes = f"{record.known_classes} of {record.classes} classes known"
        notes.append(printable(f"{titles[data]}: {sizes}; {classes}. {record.note or ''}".strip()))
    kinds = {entry.kind for entry in entries}
    seeds = sorted({len(entry.results) for entry in entries} - {0})
    if seeds and seeds[-1] > 1:
        count = f"{seeds[0]} to " * (len(seeds) > 1) + f"{seeds[-1]} "
        spread = "" if options.no_spread else f" {PLUS_MINUS} standard deviation"
        notes.append(f"Mean{spread} over {count * options.compact}seeds.")
    elif seeds and options.compact:
        notes.append("Our figures are from one seed.")
    if options.mean:
        notes.append("The Mean columns average the data sets, for rows that have them all.")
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
