"""Tables as Markdown, in which whatever a user named stays plain text."""

import re
from collections.abc import Sequence

from gcdbench.report.grid import PLUS_MINUS, POINTER, Cell, Grid, Line


def to_markdown(grids: Sequence[Grid]) -> str:
    return "\n".join(map(_table, grids))


def _table(grid: Grid) -> str:
    def cell_text(cell: Cell) -> str:
        mark = ("", "**", "*")[cell.rank]
        return f"{mark}{_escape(cell.text)}{mark}" + (
            cell.spread and f" {PLUS_MINUS} {cell.spread}"
        )

    def line_texts(line: Line) -> list[str]:
        first, *others = map(cell_text, line.cells)
        if line.is_highlighted:
            first = f"{POINTER} {first}" if grid.columns[0].is_setting else f"**{first}**"
        return [first, *others, _escape(line.notes)]

    header = [
        f"{c.group} {c.heading}".strip() if grid.heads_groups else c.heading for c in grid.columns
    ]
    rows = [
        [*map(_escape, header), "Notes"],
        [*("--:" if c.numeric else ":-:" if c.is_setting else ":--" for c in grid.columns), ":--"],
        *map(line_texts, grid.lines),
    ]
    width = len(grid.columns) + any(line.notes for line in grid.lines)
    table = "\n".join(f"| {' | '.join(row[:width])} |" for row in rows)
    footnotes = _escape(" ".join([grid.legend.format("italic"), *grid.footnotes]))
    return f"### {_escape(grid.heading)}\n\n{table}\n\n{footnotes}\n"


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", text)
