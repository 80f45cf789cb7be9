"""Which entries a table shows, and in which order."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gcdbench.errors import unknown
from gcdbench.report import names
from gcdbench.report.entries import Board, Entry, measured_entries
from gcdbench.report.options import Options
from gcdbench.report.published import quoted_entries
from gcdbench.results.schema import Result
from gcdbench_splits import protocols


def select_entries(results: Sequence[Result], options: Options) -> list[Entry]:
    if any("(engine " in name for name in options.methods):
        options = replace(options, all_engines=True)
    entries = list(measured_entries(results, options))
    if options.published:
        entries += quoted_entries(entries, options)
    filters: dict[str, tuple[Sequence[str], Callable[[Entry], set[str]]]] = {
        "data set": (options.datasets, lambda entry: {entry.data.name}),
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
    return sorted(
        chosen, key=lambda e: (_place(e.board), e.data, e.backbone, e.kind == "quoted", e.name)
    )


def _place(board: Board) -> tuple[object, ...]:
    """The published recipe comes first, and within it the standard protocol with the true K."""
    return (
        _position(board.preset, ["paper"]),
        _position(board.protocol, list(protocols())),
        board.split_changes,
        _position(board.k, ["true", "estimate"]),
    )


def _position(name: str, first: Sequence[str]) -> tuple[int, str]:
    """Sorts `first` in its order, then all other names by the alphabet."""
    return first.index(name) if name in first else len(first), name
