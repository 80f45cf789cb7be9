"""A sweep as a figure for one column of a paper."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log, nan
from typing import Any, cast

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from gcdbench.report import settings
from gcdbench.report.sweep import Point
from gcdbench.runtime.console import printable

# Okabe and Ito's colours. Markers and dashes tell the lines apart in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00")
MARKERS = "os^Dv<>PXph*"
DASHES = ("-", "--", "-.", ":")
STYLE: dict[str, Any] = {
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3.
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # Both come with matplotlib. STIX suits Times.
    "font.size": 9,
    "legend.fontsize": 8,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "svg.hashsalt": "gcdbench",
    "savefig.dpi": 300,
}
# Without a date, the same results give the same file.
METADATA: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
    "png": {},
}
LETTERS_PER_INCH = 17


@dataclass(frozen=True)
class Curve:
    name: str
    score: str
    points: Sequence[Point]


def draw(
    curves: Sequence[Curve], labels: tuple[str, str], scale: str, width: float, format: str
) -> bytes:
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(width, 0.66 * width), layout="constrained")
        axes = figure.subplots()
        values = [point.value for curve in curves for point in curve.points]
        is_numeric = all(map(settings.is_number, values))
        categories = list(dict.fromkeys(map(settings.text, sorted(values, key=settings.order))))
        for number, curve in enumerate(curves):
            shift = 0.4 * ((number + 0.5) / len(curves) - 0.5)
            places = [
                p.value if is_numeric else categories.index(settings.text(p.value)) + shift
                for p in curve.points
            ]
            _draw_curve(axes, curve, number, places, is_numeric)
        if is_numeric:
            _number_axis(axes, sorted(set(values)), scale, width)
        else:
            _category_axis(axes, categories, width)
        axes.set(xlabel=printable(labels[0]), ylabel=printable(labels[1]))
        axes.grid(axis="y", color="0.9", linewidth=0.5)
        if len(curves) > 1:
            _add_legend(figure, axes, [curve.name for curve in curves])
        figure.savefig(file := io.BytesIO(), format=format, metadata=METADATA[format])
    return file.getvalue()


def _draw_curve(axes: Axes, curve: Curve, number: int, places: list[float], joined: bool) -> None:
    means = [point.entry.mean(curve.score) for point in curve.points]
    spreads = [point.entry.spread(curve.score) for point in curve.points]
    axes.errorbar(
        places,
        [nan if mean is None else mean for mean in means],
        [nan if s is None else s for s in spreads] if any(spreads) else None,
        color=COLOURS[number % len(COLOURS)],
        marker=MARKERS[number],
        linestyle=DASHES[number % len(DASHES)] if joined else "none",
        linewidth=1.1,
        markersize=3.5,
        elinewidth=0.7,
        capsize=2,
        capthick=0.7,
    )


def _number_axis(axes: Axes, values: list[float], scale: str, width: float) -> None:
    if scale == "log" or (scale == "auto" and _suits_a_log_axis(values)):
        if values[0] > 0:
            axes.set_xscale("log")
        else:  # Zero stands a decade's width before the least positive value.
            axes.set_xscale("symlog", linthresh=min(abs(v) for v in values if v), linscale=0.9)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    elif all(isinstance(value, int) for value in values):
        axes.locator_params(axis="x", integer=True)
    texts = [f"{value:g}" for value in values]
    places = axes.xaxis.get_transform().transform(values).ravel()
    letter = (places[-1] - places[0]) / (0.7 * width * LETTERS_PER_INCH)
    pairs = pairwise(zip(places, texts, strict=True))
    if all(b - a >= letter * ((len(s) + len(t)) / 2 + 0.5) for (a, s), (b, t) in pairs):
        axes.set_xticks(values, texts)


def _suits_a_log_axis(values: Sequence[float]) -> bool:
    """Whether they span a factor of eight, and lie more evenly on such an axis."""
    positive = [value for value in values if value > 0]
    if values[0] < 0 or len(positive) < 3 or positive[-1] < 8 * positive[0]:
        return False

    def widest_gap(places: Sequence[float]) -> float:
        return max(b - a for a, b in pairwise(places)) / (places[-1] - places[0])

    return widest_gap([log(value) for value in positive]) < widest_gap(positive)


def _category_axis(axes: Axes, categories: Sequence[str], width: float) -> None:
    texts = [textwrap.fill(printable(category), 20) for category in categories]
    axes.set_xlim(-0.5, len(texts) - 0.5)
    if max(map(len, texts)) * len(texts) > 0.75 * width * LETTERS_PER_INCH:
        axes.set_xticks(range(len(texts)), texts, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(texts)), texts)


def _add_legend(figure: Figure, axes: Axes, names: Sequence[str]) -> None:
    """Above the axes, where it hides no point. The figure grows by its height."""
    room, handle = int(figure.get_figwidth() * LETTERS_PER_INCH), 7
    legend = figure.legend(
        cast(list[Artist], axes.containers),
        [textwrap.fill(name, room - handle) for name in names],
        loc="outside upper center",
        ncols=max(1, room // (max(map(len, names)) + handle)),
        frameon=False,
        columnspacing=1,
        handlelength=2.4,
        handletextpad=0.5,
        labelspacing=0.3,
        borderpad=0,
    )
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
