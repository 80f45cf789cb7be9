"""Tables as LaTeX, in which whatever a user named stays plain text."""

import unicodedata
from collections.abc import Sequence

from gcdbench.report.ablation import TICK
from gcdbench.report.grid import DATASETS_ACROSS, MISSING, PLUS_MINUS, Cell, Grid
from gcdbench.report.options import Options

# The package of each command, and what stands in for it so that booktabs alone will do.
_OPTIONAL = {
    r"\resizebox": ("graphicx", "[3]{#3}"),
    r"\rowcolor": ("colortbl", "[2][]{}"),
    r"\checkmark": ("amssymb", r"{$\surd$}"),
}


def to_latex(grids: Sequence[Grid], options: Options) -> str:
    tables = [
        _table(grid, options.label + f"-{number}" * bool(options.label and number > 1), options)
        for number, grid in enumerate(grids, 1)
    ]
    used = [package for name, (package, _) in _OPTIONAL.items() if name in "".join(tables)]
    return "\n".join([f"% Needs \\usepackage{{{','.join(['booktabs', *used])}}}.", *tables])


def _table(grid: Grid, label: str, options: Options) -> str:
    tabular = _tabular(grid, options.is_for_paper)
    if options.is_for_paper or len(grid.datasets) > DATASETS_ACROSS:
        shrunk = r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi"
        tabular = f"\\smallskip\n\\sbox0{{%\n{tabular}}}\n{shrunk}"
    notes = [f"$^{{{n}}}${_escape(note)}." for note, n in grid.note_numbers.items()]
    notes += [_escape(note) for note in (grid.legend.format("underlined"), *grid.footnotes)]
    caption = rf"\caption{{{_escape(grid.caption or f'{grid.title}.')}}}"
    body = "\n".join([caption, *[rf"\label{{{label}}}"] * bool(label), tabular])
    fits_a_column = options.compact and len(grid.datasets) == 1
    environment = "table" if fits_a_column else "table*"
    return "\n".join(
        [
            rf"\begin{{{environment}}}[t]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            *(
                rf"\providecommand{{{name}}}{stand_in}"
                for name, (_, stand_in) in _OPTIONAL.items()
                if name in "".join([body, *notes])
            ),
            body,
            r"\par\smallskip\parbox{\linewidth}{\scriptsize",
            *notes,
            "}",
            f"\\end{{{environment}}}\n",
        ]
    )


def _tabular(grid: Grid, is_for_paper: bool) -> str:
    """In a paper's table, figures are centred, and line up whether or not they have a spread."""
    columns = zip(*(line.cells for line in grid.lines), strict=True)
    padded = [is_for_paper and any(cell.spread for cell in column) for column in columns]

    def cell_text(cell: Cell, is_padded: bool) -> str:
        text = ("{}", r"\textbf{{{}}}", r"\underline{{{}}}")[cell.rank].format(_escape(cell.text))
        if cell.spread:
            return rf"{text}{{\tiny$\pm${cell.spread}}}"
        return text + r"\hphantom{\tiny$\pm$0.0}" * (is_padded and cell.value is not None)

    groups, rules, start = [], "", 1
    for name, span in grid.groups:
        groups.append(rf"\multicolumn{{{span}}}{{c}}{{{_escape(name)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" * bool(name)
        start += span
    numbers = grid.note_numbers
    body = []
    for line in grid.lines:
        cells = list(map(cell_text, line.cells, padded))
        if line.is_highlighted:
            cells[0] = rf"\rowcolor[gray]{{0.9}}\textbf{{{cells[0]}}}"
        cells[0] += f"$^{{{numbers[line.notes]}}}$" if line.notes else ""
        body += [r"\midrule"] * line.starts_backbone + [" & ".join(cells) + r" \\"]
    figures = "c" if is_for_paper else "r"
    alignment = "".join(
        figures if c.numeric else "c" if c.is_setting else "l" for c in grid.columns
    )
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            " & ".join(groups) + r" \\",
            rules,
            " & ".join(_escape(column.heading) for column in grid.columns) + r" \\",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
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
    TICK: r"\checkmark{}",
    "\N{EM DASH}": r"\textemdash{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{DAGGER}": r"$\dagger$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    **{
        unicodedata.lookup(
            f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.replace('mbda', 'mda')}"
        ): f"$\\{name}$"
        for name in _GREEK.split()
    },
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
