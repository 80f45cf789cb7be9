"""Tables as Markdown, in which whatever a user named stays plain text."""

import re
from collections.abc import Sequence

from gcdbench.report.grid import LEGEND, PLUS_MINUS, Cell, Grid


def to_markdown(grids: Sequence[Grid]) -> str:
    return "\n".join(map(_table, grids))


def _table(grid: Grid) -> str:
    def cell_text(cell: Cell) -> str:
        mark = ("", "**", "*")[cell.rank]
        return f"{mark}{_escape(cell.text)}{mark}" + (
            cell.spread and f" {PLUS_MINUS} {cell.spread}"
        )

    header = [
        f"{c.group} {c.heading}".strip() if len(grid.datasets) > 1 else c.heading
        for c in grid.columns
    ]
    rows = [
        [*map(_escape, header), "Notes"],
        [*("--:" if column.numeric else ":--" for column in grid.columns), ":--"],
        *([*map(cell_text, line.cells), _escape(line.notes)] for line in grid.lines),
    ]
    width = len(grid.columns) + any(line.notes for line in grid.lines)
    table = "\n".join(f"| {' | '.join(row[:width])} |" for row in rows)
    footnotes = _escape(" ".join([LEGEND.format("italic"), *grid.footnotes]))
    return f"### {_escape(grid.heading)}\n\n{table}\n\n{footnotes}\n"


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", text)
