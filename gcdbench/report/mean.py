"""A row's mean over the data sets of its table."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from gcdbench.errors import GcdbenchError
from gcdbench.report.entries import Data, Entry, Scores
from gcdbench.report.rows import Row

MEAN = Data("")  # No data set has this name.


def means(rows: Sequence[Row], columns: Collection[Data]) -> list[Entry | None]:
    """For each row an entry like its others, or None if it lacks a data set."""
    datasets = [data.name for data in columns]
    if twice := [name for name in datasets if datasets.count(name) > 1]:
        raise GcdbenchError(
            f"These results are from different copies of {twice[0]}, so they have no one mean. "
            "Leave out one copy's rows, or that data set."
        )
    return [_mean(row) if len(row.entries) == len(columns) else None for row in rows]


def _mean(row: Row) -> Entry:
    """It has a spread only if every data set has the same seeds."""
    entries = row.entries.values()
    if len({tuple(result.run.seed for result in entry.results) for entry in entries}) == 1:
        by_seed = zip(*(entry.scores for entry in entries), strict=True)
        scores = [_average(each) for each in by_seed]
    else:
        scores = [_average([{s: entry.mean(s) for s in entry.scores[0]} for entry in entries])]
    return replace(row.first, data=MEAN, scores=scores)


def _average(each: Sequence[Scores]) -> Scores:
    known = {name: [v for scores in each if (v := scores[name]) is not None] for name in each[0]}
    return {name: fmean(v) if len(v) == len(each) else None for name, v in known.items()}
