"""The papers' own figures, set beside ours."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gcdbench.report.entries import ORACLE, Board, Data, Entry
from gcdbench.report.headings import chosen_datasets
from gcdbench.report.names import split_at_commas
from gcdbench.report.options import ACCURACIES, Options

LEAK = "rests on a leak of hidden labels"
# What a row's note or rule holds, and what a table then says.
REMARKS = {
    "LEAK": LEAK,
    "oracle": "epoch chosen with hidden labels",
    "holds new class names": "its lexicon names the new classes",
    "INCONSISTENT": "the source's figures are inconsistent",
}


def quoted_entries(ours: Sequence[Entry], options: Options) -> list[Entry]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    named = {name.removesuffix(" (quoted)") for name in split_at_commas(options.methods, set())}
    named |= {text.partition(" ")[0] for text in options.rows}
    rows = [row for row in rows if ":" not in row["method"] or row["method"] in named]
    columns = _columns(ours, {(row["protocol"], row["dataset"]) for row in rows}, options)
    quoted = [
        _entry(row, board, data)
        for row in rows
        for board, data in columns
        if (board.protocol, data.name) == (row["protocol"], row["dataset"])
    ]
    return [replace(entry, gap=_gap(entry, ours)) for entry in quoted]


def _columns(
    ours: Sequence[Entry], published: set[tuple[str, str]], options: Options
) -> set[tuple[Board, Data]]:
    """Ours that use a published split, and beside them each chosen data set that was not run.
    Where none of our tables could take them, the figures get tables of their own."""
    columns = {
        (e.board, e.data) for e in ours if e.board == Board(e.board.protocol, e.board.preset)
    }
    chosen = chosen_datasets(options, {entry.data.name for entry in ours}).keys()
    if ours and not chosen:
        return columns
    protocols, presets = (split_at_commas(f, set()) for f in (options.protocols, options.presets))
    boards = {
        board
        for board, data in columns
        if data.name in chosen
        and board.protocol in (protocols or {board.protocol})
        and board.preset in (presets or {board.preset})
    } or {Board(protocol, "paper") for protocol, _ in published}
    present = {(board, data.name) for board, data in columns}
    return columns | {
        (board, Data(name))
        for board in boards
        for name in chosen or {name for _, name in published}
        if (board, name) not in present
    }


def _entry(row: dict[str, str], board: Board, data: Data) -> Entry:
    return Entry(
        board,
        data,
        row["method"],
        row["backbone"],
        scores=[{name: float(row[name]) if row[name] else None for name in ACCURACIES}],
        rule=row["rule"],
        source=row["source"],
        remark="; ".join(
            said for sign, said in REMARKS.items() if sign in row["rule"] + row["note"]
        ),
    )


def _gap(quoted: Entry, ours: Sequence[Entry]) -> float | None:
    """Only the full recipe is a reproduction. A best-NEW figure meets our oracle alone."""
    wanted = (
        quoted.board,
        quoted.data,
        quoted.method,
        quoted.backbone,
        "oracle" if quoted.rule == ORACLE else "measured",
    )
    faithful = [
        entry
        for entry in ours
        if (entry.board, entry.data, entry.name, entry.backbone, entry.kind) == wanted
        and entry.engine is None
        and (run := entry.results[0].run).preset == "paper"
        and (run.views, run.backbone.resolution) == (None, 224)
    ]
    if not faithful or LEAK in quoted.remark:
        return None
    newest = max(faithful, key=lambda entry: max(result.finished for result in entry.results))
    return (newest.mean("all") or 0.0) - (quoted.mean("all") or 0.0)
