"""Tables as LaTeX, in which whatever a user named stays plain text."""

import unicodedata
from collections.abc import Sequence

from gcdbench.report.grid import LEGEND, MISSING, PLUS_MINUS, Cell, Grid


def to_latex(grids: Sequence[Grid]) -> str:
    return "\n".join(["% Needs \\usepackage{booktabs}.", *map(_table, grids)])


def _table(grid: Grid) -> str:
    def cell_text(cell: Cell) -> str:
        text = ("{}", r"\textbf{{{}}}", r"\underline{{{}}}")[cell.rank].format(_escape(cell.text))
        return text + (cell.spread and rf"{{\tiny$\pm${cell.spread}}}")

    groups, rules, start = [], "", 1
    for name, span in grid.groups:
        groups.append(rf"\multicolumn{{{span}}}{{c}}{{{_escape(name)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" * bool(name)
        start += span
    numbers = grid.note_numbers
    body = []
    for line in grid.lines:
        cells = [cell_text(cell) for cell in line.cells]
        cells[0] += f"$^{{{numbers[line.notes]}}}$" if line.notes else ""
        body += [r"\midrule"] * line.starts_backbone + [" & ".join(cells) + r" \\"]
    notes = [f"$^{{{n}}}${_escape(note)}." for note, n in numbers.items()]
    notes += [_escape(note) for note in (LEGEND.format("underlined"), *grid.footnotes)]
    return "\n".join(
        [
            r"\begin{table*}[t]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape(grid.title)}.}}",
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


_SPECIAL = {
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


def _escape(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text))).replace("---", "-{}-{}-")


def _character(char: str) -> str:
    if char in _SPECIAL or char.isascii():
        return _SPECIAL.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    # XeTeX and LuaTeX take any character. pdfTeX would stop, so it gets the code point.
    return rf"\ifdefined\Umathchar{{}}{char}\else{{[U+{ord(char):04X}]}}\fi{{}}"
