"""Leaderboards: results become entries, entries become grids, and a writer sets each grid."""

from collections.abc import Sequence

from gcdbench.errors import GcdbenchError, unknown
from gcdbench.report.entries import Entry
from gcdbench.report.grid import make_grids
from gcdbench.report.latex import to_latex
from gcdbench.report.markdown import to_markdown
from gcdbench.report.options import PAPER_OPTIONS, Options
from gcdbench.report.plotting import plot
from gcdbench.report.records import entries_as_csv, entries_as_json
from gcdbench.report.selection import select_entries
from gcdbench.report.terminal import to_terminal
from gcdbench.results.schema import Result

__all__ = ["FORMATS", "Options", "plot", "render", "select_entries", "write"]

FORMATS_FOR_PAPERS = ("rich", "markdown", "latex")
FORMATS = (*FORMATS_FOR_PAPERS, "csv", "json", "html")


def render(results: Sequence[Result], format: str, options: Options) -> str:
    return write(select_entries(results, options), format, options)


def write(entries: Sequence[Entry], format: str, options: Options) -> str:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if options.is_for_paper and format not in FORMATS_FOR_PAPERS:
        given = next(name for name in PAPER_OPTIONS if getattr(options, name)).removesuffix("s")
        given = given.replace("_", "-")
        raise GcdbenchError(f"--{given} is for {', '.join(FORMATS_FOR_PAPERS)}, not for {format}.")
    if format in ("csv", "json"):
        return entries_as_csv(entries) if format == "csv" else entries_as_json(entries)
    if format == "html":
        from gcdbench.report.html import to_html

        return to_html(entries, options)
    if format == "rich":
        return to_terminal(entries, options)
    grids = make_grids(entries, options)
    return to_markdown(grids) if format == "markdown" else to_latex(grids, options)
