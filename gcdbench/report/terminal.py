"""Tables that fit the width of a terminal.

The rows are set here, since rich's own tables take seconds for a few thousand.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.text import Text

from gcdbench.report.entries import Entry
from gcdbench.report.grid import PLUS_MINUS, POINTER, Column, Grid, Line, make_grids
from gcdbench.report.options import Options

GAP = "  "
LEAST_FOLDED_WIDTH = 8
Styled = tuple[str, str]  # A text, and the name of its style.


def to_terminal(entries: Sequence[Entry], options: Options) -> str:
    console = Console(highlight=False, markup=False, emoji=False)
    grids, lines = _fitted(entries, options, console.width), []

    def paragraph(text: str, style: str) -> list[str]:
        return [_styled(part, style, console) for part in _folded(text, console.width, console)]

    for grid in grids:
        notes = [f"[{number}] {note}" for note, number in grid.note_numbers.items()]
        lines += [*paragraph(grid.heading, "bold"), *_table(grid, console)]
        lines += [*(line for n in [*notes, *grid.footnotes] for line in paragraph(n, "dim")), ""]
    if console.is_terminal and grids:
        lines += paragraph(grids[-1].legend.format("underlined"), "dim")
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _fitted(entries: Sequence[Entry], options: Options, width: int) -> list[Grid]:
    """As many data sets across as the terminal has room for."""
    whole = make_grids(entries, options)
    most = max((len(grid.datasets) for grid in whole), default=1)
    needs = [(grid, _widths(grid)) for grid in whole]

    def fits(across: int) -> bool:
        return all(
            sum(widths[at] + len(GAP) for at in part) - len(GAP) <= width
            for grid, widths in needs
            for part in _parts(grid, across)
        )

    across = next(filter(fits, range(most, 1, -1)), 1)
    if across == most:
        return whole
    if not options.is_for_paper:
        return make_grids(entries, options, across)
    # Every part of a paper's table has the same rows, and the last one has the footnotes.
    grids = []
    for grid in whole:
        *first, last = map(grid.only, _parts(grid, across))
        grids += [*(replace(part, footnotes=[]) for part in first), last]
    return grids


def _parts(grid: Grid, across: int) -> Iterator[list[int]]:
    """The places of the columns that stand with a few of the data sets at a time."""
    for start in range(0, len(grid.datasets), across):
        shown = {"", *grid.datasets[start : start + across]}
        yield [at for at, column in enumerate(grid.columns) if column.group in shown]


def _table(grid: Grid, console: Console) -> Iterator[str]:
    """Long names fold onto further lines. Figures never do."""
    widths = _widths(grid)
    names = [at for at, column in enumerate(grid.columns) if not column.numeric]
    for _ in range(sum(widths) + len(GAP) * (len(widths) - 1) - console.width):
        if widths[widest := max(names, key=widths.__getitem__)] > LEAST_FOLDED_WIDTH:
            widths[widest] -= 1
    rule = "\N{BOX DRAWINGS LIGHT HORIZONTAL}" * (sum(widths) + len(GAP) * (len(widths) - 1))

    def row(cells: Sequence[Styled]) -> Iterator[str]:
        stacks = [
            [_placed(part, style, column, width, console) for part in _folded(text, width, console)]
            for (text, style), column, width in zip(cells, grid.columns, widths, strict=True)
        ]
        for parts in zip_longest(*stacks):
            yield GAP.join(part or " " * width for part, width in zip(parts, widths, strict=True))

    for headings in _headings(grid):
        yield from row([(heading, "bold") for heading in headings])
    for line in grid.lines:
        yield from [rule] * line.starts_backbone
        yield from row(_cells(line, grid))


def _headings(grid: Grid) -> list[list[str]]:
    """A data set's name stands above the first of its columns."""
    above = [text for name, span in grid.groups for text in [name, *[""] * (span - 1)]]
    return [*[above] * grid.heads_groups, [column.heading for column in grid.columns]]


def _cells(line: Line, grid: Grid) -> list[Styled]:
    styles = ("italic" if line.kind in ("quoted", "oracle") else "", "bold", "underline")
    (first, style), *others = (
        (f"{cell.text}{PLUS_MINUS}{cell.spread}" if cell.spread else cell.text, styles[cell.rank])
        for cell in line.cells
    )
    if line.notes:
        first += f" [{grid.note_numbers[line.notes]}]"
    return [(f"{POINTER} {first}", "reverse") if line.is_highlighted else (first, style), *others]


def _widths(grid: Grid) -> list[int]:
    rows = [*_headings(grid), *([text for text, _ in _cells(line, grid)] for line in grid.lines)]
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _folded(text: str, width: int, console: Console) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(console, width, overflow="fold")]


def _placed(text: str, style: str, column: Column, width: int, console: Console) -> str:
    room = width - cell_len(text)
    before = room if column.numeric else room // 2 if column.is_setting else 0
    return " " * before + _styled(text, style, console) + " " * (room - before)


def _styled(text: str, style: str, console: Console) -> str:
    return Style.parse(style).render(text) if style and console.color_system else text
