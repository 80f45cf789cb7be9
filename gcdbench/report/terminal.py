"""Tables that fit the width of a terminal."""

from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gcdbench.report.entries import Entry
from gcdbench.report.grid import LEGEND, PLUS_MINUS, Cell, Grid, make_grids
from gcdbench.report.options import Options


def to_terminal(entries: Sequence[Entry], options: Options) -> str:
    """As many data sets across as the terminal has room for."""
    console = Console(highlight=False, markup=False, emoji=False)
    for across in (4, 3, 2, 1):
        grids = make_grids(entries, options, across)
        if all(_width(grid) <= console.width for grid in grids):
            break
    with console.capture() as captured:
        for grid in grids:
            console.print(grid.heading, style="bold")
            console.print(_table(grid))
            notes = [f"[{number}] {note}" for note, number in grid.note_numbers.items()]
            console.print("\n".join([*notes, *grid.footnotes]), style="dim", end="\n\n")
        if console.is_terminal and grids:
            console.print(LEGEND.format("underlined"), style="dim")
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _table(grid: Grid) -> Table:
    """Long names fold onto further lines. Figures never do."""
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    named = {""} if len(grid.datasets) > 1 else {"", *grid.datasets}
    for column in grid.columns:
        above = "" if column.group in named else f"{column.group}\n"
        named.add(column.group)
        table.add_column(
            Text(above + column.heading),
            justify="right" if column.numeric else "left",
            no_wrap=column.numeric,
            overflow="fold",
        )
    for line in grid.lines:
        if line.starts_backbone:
            table.add_section()
        styles = ("italic" if line.kind in ("quoted", "oracle") else "", "bold", "underline")
        cells = [Text(_plain(cell), styles[cell.rank]) for cell in line.cells]
        if line.notes:
            cells[0].append(f" [{grid.note_numbers[line.notes]}]", "dim")
        table.add_row(*cells)
    return table


def _plain(cell: Cell) -> str:
    return f"{cell.text}{PLUS_MINUS}{cell.spread}" if cell.spread else cell.text


def _width(grid: Grid) -> int:
    columns = zip(grid.columns, *(line.cells for line in grid.lines), strict=True)
    widths = (max(len(c.heading), *map(cell_len, map(_plain, cells))) for c, *cells in columns)
    names = sum(max(cell_len(name) - 4, 0) for name in grid.datasets)
    return sum(widths) + names + 2 * len(grid.columns) + 4 * bool(grid.note_numbers)
