"""The leaderboard as one self-contained HTML page, which the browser builds from embedded data."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import islice
from typing import Any

from gcdbench.report.details import details_of, distinctions
from gcdbench.report.entries import Board, Entry
from gcdbench.report.grid import HEADINGS, Grid, Line, make_grids
from gcdbench.report.options import METRICS, Options
from gcdbench.report.pictures import pictures_of
from gcdbench.report.templating import fill


def to_html(entries: Sequence[Entry], options: Options) -> str:
    runs = sum(len(entry.results) for entry in entries if entry.kind != "oracle")
    numbers = {entry: number for number, entry in enumerate(entries)}
    # A reader who leaves out a data set gets the others' own tables, with their own notes.
    singles = {
        (_board(grid), grid.datasets[0]): _table(grid, numbers)
        for grid in make_grids(entries, options, datasets_across=1)
    }
    boards = []
    for grid in make_grids(entries, options):
        parts = [singles[_board(grid), name] for name in grid.datasets]
        boards.append({"parts": parts, "whole": _table(grid, numbers) if parts[1:] else None})
    pictures, scores = pictures_of(entries, options, runs), METRICS[options.metric]
    page = {
        "boards": boards,
        "entries": [details_of(e, options) | {"pictures": pictures.get(e)} for e in entries],
        "metric": options.metric,
        "scores": [HEADINGS.get(score, score.upper()) for score in scores],
    }
    # Read as a file, since importing plotly's own accessor takes far longer.
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return fill("leaderboard.html", page=page, runs=runs, plotly=plotly)


def _board(grid: Grid) -> Board:
    return grid.entries[0][1].board


def _table(grid: Grid, numbers: dict[Entry, int]) -> dict[str, Any]:
    lines = list(_with_entries(grid))
    told_apart = distinctions([(line.cells[0].text, entries[0]) for line, entries in lines])
    return {
        "title": grid.heading,
        "groups": grid.groups,
        "datasets": grid.datasets,
        "columns": [vars(column) for column in grid.columns],
        "footnotes": grid.footnotes,
        "rows": [
            {
                "cells": [(cell.text, cell.spread, cell.rank, cell.value) for cell in line.cells],
                "notes": line.notes,
                "kind": line.kind,
                "distinction": distinction,
                "entries": [numbers[entry] for entry in entries],
            }
            for (line, entries), distinction in zip(lines, told_apart, strict=True)
        ],
    }


def _with_entries(grid: Grid) -> Iterator[tuple[Line, list[Entry]]]:
    """The grid lists its entries line by line: one for each data set with a score."""
    entries = (entry for _, entry in grid.entries)
    for line in grid.lines:
        cells = zip(grid.columns, line.cells, strict=True)
        scored = {column.group for column, cell in cells if cell.value is not None}
        yield line, list(islice(entries, len(scored - {""})))
