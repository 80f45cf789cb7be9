"""Which entries a table shows, and in which order."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gcdbench.errors import GcdbenchError, listing, unknown
from gcdbench.report import names
from gcdbench.report.ablation import ablated
from gcdbench.report.entries import Board, Entry, measured_entries
from gcdbench.report.headings import chosen_datasets
from gcdbench.report.options import AS, Options
from gcdbench.report.published import quoted_entries
from gcdbench.report.rows import picks
from gcdbench.results.schema import Result
from gcdbench_splits import protocols


def select_entries(results: Sequence[Result], options: Options) -> list[Entry]:
    widened = replace(
        options,
        all_engines=options.all_engines
        or any("(engine " in name for name in [*options.methods, *options.rows]),
        oracle=options.oracle or _names_a_row("(oracle)", options),
        published=options.published or _names_a_row("(quoted)", options),
    )
    entries = list(measured_entries(results, widened))
    if widened.published:
        entries += quoted_entries(entries, options)
    chosen = sorted(
        _filtered(entries, options),
        key=lambda e: (_place(e.board), e.data, e.backbone, e.kind == "quoted", e.name),
    )
    if chosen and options.board:
        chosen = _on_boards(chosen, options.board)
    if chosen and options.rows:
        chosen = _in_rows(chosen, options)
    return ablated(chosen, options) if chosen and options.ablation else chosen


def _names_a_row(mark: str, options: Options) -> bool:
    return any(mark in text.partition(AS)[0] for text in options.rows)


def _filtered(entries: list[Entry], options: Options) -> list[Entry]:
    datasets = list(chosen_datasets(options, {entry.data.name for entry in entries}))
    filters: dict[str, tuple[Sequence[str], Callable[[Entry], set[str]]]] = {
        "data set": (datasets, lambda entry: {entry.data.name}),
        "protocol": (options.protocols, lambda entry: {entry.board.protocol}),
        "preset": (options.presets, lambda entry: {entry.board.preset}),
        "backbone": (options.backbones, lambda entry: {entry.backbone}),
        "method": (options.methods, lambda entry: {entry.method, *names.spellings(entry)}),
    }
    chosen = entries
    for kind, (texts, names_of) in filters.items():
        if texts and entries:
            present = {name for entry in entries for name in names_of(entry)}
            wanted = names.split_at_commas(texts, present)
            if strangers := wanted - present:
                shown = {*names.labels(entries)} if kind == "method" else present
                raise unknown(f"{kind} among these results:", min(strangers), shown)
            chosen = [entry for entry in chosen if not wanted or wanted & names_of(entry)]
    return chosen


def _on_boards(entries: list[Entry], text: str) -> list[Entry]:
    """A whole title names one table, even if another's holds it too."""
    titles = dict.fromkeys(entry.board.title for entry in entries)
    wanted = {text} if text in titles else {title for title in titles if text in title}
    if not wanted:
        raise GcdbenchError(f"No table has '{text}' in its title. They are:{listing([*titles])}")
    return [entry for entry in entries if entry.board.title in wanted]


def _in_rows(entries: list[Entry], options: Options) -> list[Entry]:
    """If no row names a quoted or oracle figure, their options add those of the named rows."""
    named = {entry for pick in picks(entries, options) for entry in pick.entries}
    kinds = {entry.kind for entry in named}
    if options.published and "quoted" not in kinds:
        twins = {(e.board, e.backbone, e.method) for e in named}
        named |= {
            e for e in entries if e.kind == "quoted" and (e.board, e.backbone, e.method) in twins
        }
    if options.oracle and "oracle" not in kinds:
        runs = {result.run.id for entry in named for result in entry.results}
        named |= {e for e in entries if e.kind == "oracle" and e.results[0].run.id in runs}
    return [entry for entry in entries if entry in named]


def _place(board: Board) -> tuple[object, ...]:
    """The published recipe comes first, and within it the standard protocol with the true K."""
    return (
        _position(board.preset, ["paper"]),
        _position(board.protocol, list(protocols())),
        board.split_changes,
        _position(board.k, ["true", "estimate"]),
        board.title,
    )


def _position(name: str, first: Sequence[str]) -> tuple[int, str]:
    """Sorts `first` in its order, then all other names by the alphabet."""
    return first.index(name) if name in first else len(first), name
