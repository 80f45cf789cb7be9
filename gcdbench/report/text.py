"""Tables as terminal text, Markdown and LaTeX. Whatever a user named stays plain text in each."""

import re
import unicodedata
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gcdbench.report.entries import Entry, Options
from gcdbench.report.grid import MISSING, Cell, Grid, make_grids

PLUS_MINUS = "\N{PLUS-MINUS SIGN}"
LEGEND = "Best is bold and second best {}, within each backbone."
NARROWEST_LABEL, WIDEST_BACKBONE = 12, 14


def to_terminal(entries: Sequence[Entry], options: Options) -> str:
    """As many data sets across as the terminal has room for."""
    console = Console(highlight=False)
    for across in (4, 3, 2, 1):
        grids = make_grids(entries, options, across)
        if all(sum(_widths(grid)) + 2 * len(grid.columns) <= console.width for grid in grids):
            break
    with console.capture() as captured:
        for grid in grids:
            console.print(Text("\n").join(_terminal_lines(grid, console)), end="\n\n")
        if console.is_terminal and grids:
            console.print(LEGEND.format("underlined"), style="dim")
    return captured.get()


def _plain(cell: Cell) -> str:
    return f"{cell.text}{PLUS_MINUS}{cell.spread}" if cell.spread else cell.text


def _widths(grid: Grid) -> list[int]:
    columns = zip(grid.columns, *(line.cells for line in grid.lines), strict=True)
    return [
        max(len(column.heading), *(cell_len(_plain(c)) for c in cells))
        for column, *cells in columns
    ]


def _terminal_lines(grid: Grid, console: Console) -> list[Text]:
    widths = _widths(grid)
    gap = 2 if sum(widths) + 2 * len(widths) <= console.width else 1
    # Long names fold onto further lines. Figures never do.
    for at, narrowest in ((1, WIDEST_BACKBONE), (0, NARROWEST_LABEL), (1, len("Backbone"))):
        excess = sum(widths) + gap * (len(widths) - 1) - console.width
        widths[at] = min(widths[at], max(narrowest, widths[at] - excess))
    rule = Text(
        "\N{BOX DRAWINGS LIGHT HORIZONTAL}" * (sum(widths) + gap * (len(widths) - 1)), "dim"
    )

    def lay_out(texts: list[Text]) -> list[Text]:
        folded = [
            list(t.wrap(console, w)) if t.cell_len > w else [t]
            for t, w in zip(texts, widths, strict=True)
        ]
        lines = []
        for depth in range(max(map(len, folded))):
            line = Text()
            for parts, width, column in zip(folded, widths, grid.columns, strict=True):
                part = parts[depth] if depth < len(parts) else Text()
                pad = " " * (width - part.cell_len)
                line += Text.assemble(*((pad, part) if column.numeric else (part, pad)), " " * gap)
            line.rstrip()
            lines.append(line)
        return lines

    groups, start = Text(style="bold"), 0
    for name, span in grid.groups:
        room = sum(widths[start : start + span]) + gap * span
        groups.append(name.center(room - gap - cell_len(name) + len(name)) + " " * gap)
        start += span
    groups.rstrip()
    lines = [
        Text(grid.title, "bold"),
        groups,
        *lay_out([Text(c.heading, "bold") for c in grid.columns]),
    ]
    for line in grid.lines:
        styles = ("italic" if line.kind in ("quoted", "oracle") else "", "bold", "underline")
        lines += [rule] * line.starts_backbone
        lines += lay_out([Text(_plain(cell), styles[cell.rank]) for cell in line.cells])
        if line.notes:
            lines += [
                Text("  ") + part for part in Text(line.notes, "dim").wrap(console, len(rule) - 2)
            ]
    return [*lines, rule, *(Text(note, "dim") for note in grid.footnotes)]


def to_markdown(grids: Sequence[Grid]) -> str:
    return "\n".join(map(_markdown_table, grids))


def _markdown_table(grid: Grid) -> str:
    def cell_text(cell: Cell) -> str:
        mark = ("", "**", "*")[cell.rank]
        return f"{mark}{_escape_markdown(cell.text)}{mark}" + (
            cell.spread and f" {PLUS_MINUS} {cell.spread}"
        )

    names = [name for name, _ in grid.groups if name]
    title = grid.title if len(names) > 1 else f"{names[0]}: {grid.title}"
    header = [
        f"{c.group} {c.heading}".strip() if len(names) > 1 else c.heading for c in grid.columns
    ]
    rows = [
        [*map(_escape_markdown, header), "Notes"],
        [*("--:" if column.numeric else ":--" for column in grid.columns), ":--"],
        *([*map(cell_text, line.cells), _escape_markdown(line.notes)] for line in grid.lines),
    ]
    width = len(grid.columns) + any(line.notes for line in grid.lines)
    table = "\n".join(f"| {' | '.join(row[:width])} |" for row in rows)
    footnotes = _escape_markdown(" ".join([LEGEND.format("italic"), *grid.footnotes]))
    return f"### {_escape_markdown(title)}\n\n{table}\n\n{footnotes}\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", text)


def to_latex(grids: Sequence[Grid]) -> str:
    return "\n".join(["% Needs \\usepackage{booktabs}.", *map(_latex_table, grids)])


def _latex_table(grid: Grid) -> str:
    def cell_text(cell: Cell) -> str:
        text = ("{}", r"\textbf{{{}}}", r"\underline{{{}}}")[cell.rank].format(
            _escape_latex(cell.text)
        )
        return text + (cell.spread and rf"{{\tiny$\pm${cell.spread}}}")

    groups, rules, start = [], "", 1
    for name, span in grid.groups:
        groups.append(rf"\multicolumn{{{span}}}{{c}}{{{_escape_latex(name)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" * bool(name)
        start += span
    numbers = {
        note: n
        for n, note in enumerate(dict.fromkeys(li.notes for li in grid.lines if li.notes), 1)
    }
    body = []
    for line in grid.lines:
        cells = [cell_text(cell) for cell in line.cells]
        cells[0] += f"$^{{{numbers[line.notes]}}}$" if line.notes else ""
        body += [r"\midrule"] * line.starts_backbone + [" & ".join(cells) + r" \\"]
    notes = [f"$^{{{n}}}${_escape_latex(note)}." for note, n in numbers.items()]
    notes += [_escape_latex(note) for note in (LEGEND.format("underlined"), *grid.footnotes)]
    return "\n".join(
        [
            r"\begin{table*}[t]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape_latex(grid.title)}.}}",
            rf"\begin{{tabular}}{{{''.join('r' if c.numeric else 'l' for c in grid.columns)}}}",
            r"\toprule",
            " & ".join(groups) + r" \\",
            rules,
            " & ".join(column.heading for column in grid.columns) + r" \\",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\par\smallskip\parbox{\linewidth}{\scriptsize",
            *notes,
            "}",
            "\\end{table*}\n",
        ]
    )


_LATEX = {
    **{char: rf"\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*`"},  # Else they would continue the \\ before them.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    PLUS_MINUS: r"$\pm$",
    MISSING: "--",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def _escape_latex(text: str) -> str:
    return "".join(map(_latex_character, unicodedata.normalize("NFC", text))).replace(
        "---", "-{}-{}-"
    )


def _latex_character(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    # XeTeX and LuaTeX take any character. pdfTeX would stop, so it gets the code point.
    return rf"\ifdefined\Umathchar{{}}{char}\else{{[U+{ord(char):04X}]}}\fi{{}}"
