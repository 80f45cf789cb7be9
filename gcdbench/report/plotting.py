"""A score against a setting, from results to a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gcdbench.errors import GcdbenchError, listing, unknown
from gcdbench.report.names import listed
from gcdbench.report.options import ACCURACIES, METRICS, Options
from gcdbench.report.selection import select_entries
from gcdbench.report.settings import is_number
from gcdbench.report.sweep import sweep
from gcdbench.results.schema import Result
from gcdbench.storage.files import write_output

COLUMN_WIDTH = 3.3  # In inches.
SCALES = ("auto", "linear", "log")
SCORES = (*ACCURACIES, *METRICS["clustering"])


def plot(
    results: Sequence[Result],
    x: str,
    output: str | Path,
    *,
    y: str | Sequence[str] = (),
    scale: str = "auto",
    xlabel: str = "",
    ylabel: str = "",
    legend: str | Sequence[str] = (),
    width: float = COLUMN_WIDTH,
    **filters: Any,
) -> None:
    """Draw the scores `y` against the setting `x`, as `gcdbench plot` does.

    `filters` are those of a table, and `metric`.
    """
    from gcdbench.report.figure import MARKERS, METADATA, Curve, draw  # matplotlib loads slowly.

    options, path = Options(**filters), Path(output).expanduser()
    if (format := path.suffix.lower()[1:]) not in METADATA:
        raise GcdbenchError(f"A plot is a .pdf, .svg or .png file, and {output} is none of those.")
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    if not 1.5 <= width <= 20:
        raise GcdbenchError(f"--width is in inches, from 1.5 to 20, not {width}.")
    scores = _scores([y] if isinstance(y, str) else y, options)
    if not (entries := select_entries(results, options)):
        reason = "No result passes all of these filters" if results else "There are no results"
        raise GcdbenchError(f"{reason}, so there is nothing to plot.")
    lines = [
        (line, score)
        for line in sweep(entries, x, options)
        for score in scores
        if any(point.entry.mean(score) is not None for point in line.points)
    ]
    if not lines:
        raise GcdbenchError(f"These runs have no {_heading(scores[0])} score.")
    names = [
        ", ".join(filter(None, [line.name, _heading(score) * (len(scores) > 1)]))
        for line, score in lines
    ]
    if len(lines) > len(MARKERS):
        raise GcdbenchError(
            f"A figure can tell {len(MARKERS)} lines apart, and these are {len(lines)}. Choose "
            f"among them with --dataset, --backbone, --board or --methods:{listing(names)}"
        )
    if len(given := [legend] if isinstance(legend, str) else legend) not in (0, len(lines)):
        raise GcdbenchError(f"Give --legend once for each line, in this order:{listing(names)}")
    curves = [
        Curve(name, score, line.points)
        for name, (line, score) in zip(given or names, lines, strict=True)
    ]
    if scale != "auto" and not all(is_number(p.value) for c in curves for p in c.points):
        raise GcdbenchError(f"--scale is for numbers, and {x} has other values.")
    labels = xlabel or x.rpartition(".")[2], ylabel or _axis_label(scores, options.metric)
    write_output(path, draw(curves, labels, scale, width, format))


def _scores(texts: Sequence[str], options: Options) -> list[str]:
    scores = list(dict.fromkeys(name.lower() for name in listed(texts, set())))
    if strangers := set(scores) - set(SCORES):
        raise unknown("score", min(strangers), SCORES)
    return scores or [METRICS[options.metric][0]]


def _heading(score: str) -> str:
    return "Calinski-Harabasz index" if score == "calinski_harabasz" else score.upper()


def _axis_label(scores: Sequence[str], metric: str) -> str:
    if not set(scores) <= set(ACCURACIES):
        return ", ".join(map(_heading, scores))
    kind = f"{metric} " * (metric != "standard" and METRICS[metric] is ACCURACIES)
    label = f"{_heading(scores[0])} " * (len(scores) == 1) + f"{kind}accuracy (%)"
    return label[0].upper() + label[1:]
