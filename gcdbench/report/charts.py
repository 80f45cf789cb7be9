"""The HTML report's charts, as SVG data addresses."""

import base64
import io
import warnings
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from gcdbench.results.schema import EpochRecord
from gcdbench.runtime.console import duration

INK, FAINT, OLD, NEW = "#3b4252", "#e5e8ee", "#2b6cb0", "#dd6b20"
PALETTE = ("#2b6cb0", "#dd6b20", "#2f855a", "#805ad5", "#c53030", "#0987a0")
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gcdbench",
    "text.parse_math": False,  # Users' names may hold dollar signs.
    "font.family": "sans-serif",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8bfcc",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}
styled = matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


@styled
def score_against_time(points: Sequence[tuple[str, str, float, float]], heading: str) -> str:
    """Each point is a label, a backbone, seconds and a score."""
    axes = _axes(5.6, 3.6)
    backbones = list(dict.fromkeys(backbone for _, backbone, _, _ in points))
    for number, backbone in enumerate(backbones):
        own = np.array([(max(time, 1), score) for _, b, time, score in points if b == backbone])
        axes.scatter(
            own[:, 0],
            own[:, 1],
            s=46,
            color=PALETTE[number % len(PALETTE)],
            label=f" {backbone}",
        )
    times = [max(seconds, 1) for _, _, seconds, _ in points]
    axes.set(xscale="log", xlabel="Time of one run from a cold cache", ylabel=f"{heading} (%)")
    axes.set_xlim(min(times) / 2.5, max(times) * 5)
    axes.margins(y=0.15)
    low, high = axes.get_xlim()
    axes.set_xticks(
        [t for t in (1, 3, 10, 30, 120, 300, 1200, 3600, 10800, 36000, 360000) if low <= t <= high]
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    line_height, placed = np.ptp(axes.get_ylim()) / 17, list[tuple[float, float]]()
    for label, _, seconds, score in sorted(points, key=lambda point: -point[3]):
        x = max(seconds, 1)
        crowding = [y for near, y in placed if abs(np.log(near / x)) < np.log(high / low) / 5]
        y = min([score, *(other - line_height for other in crowding)])
        placed.append((x, y))
        axes.annotate(
            label[:28],
            (x, y),
            (7, 0),
            textcoords="offset points",
            va="center",
            size=9,
            annotation_clip=False,
        )
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, handletextpad=0)
    return _address(axes)


@styled
def training_curve(curve: Sequence[EpochRecord]) -> str:
    """The loss of each stage, above the accuracy where that was recorded."""
    scored = [(at, record.accuracy) for at, record in enumerate(curve, 1) if record.accuracy]
    figure = Figure((3.3, 2.7), layout="constrained")
    panels = figure.subplots(1 + bool(scored), sharex=True, squeeze=False)[:, 0]
    for stage in dict.fromkeys(record.stage for record in curve):
        losses = {at: r.loss for at, r in enumerate(curve, 1) if r.stage == stage}
        panels[0].plot(
            list(losses), list(losses.values()), color=INK, marker="." * (len(losses) < 15)
        )
    panels[0].set_ylabel("Loss")
    if scored:
        for name, colour in (("old", OLD), ("new", NEW)):
            values = [getattr(accuracy, name) for _, accuracy in scored]
            panels[1].plot(
                [at for at, _ in scored], values, color=colour, marker="." * (len(scored) < 15)
            )
        panels[1].set_ylabel("OLD, NEW")
    panels[-1].set_xlabel("Epoch")
    panels[-1].xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _address(panels[0])


@styled
def feature_map(points: NDArray[np.float32], targets: NDArray[np.int64], num_known: int) -> str:
    axes = _axes(2.9, 2.7)
    colours, old = (
        matplotlib.colormaps["tab20"]((2 * targets + targets // 10) % 20),
        targets < num_known,
    )
    for group, marker in ((old, "o"), (~old, "^")):
        axes.scatter(
            points[group, 0],
            points[group, 1],
            s=11,
            c=colours[group],
            marker=marker,
            linewidths=0,
            rasterized=True,
        )
    axes.set_axis_off()
    return _address(axes)


def _axes(width: float, height: float) -> Axes:
    return Figure((width, height), layout="constrained").subplots()


def _address(axes: Axes) -> str:
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure
    with warnings.catch_warnings(action="ignore"):  # The browser, not matplotlib, supplies glyphs.
        figure.savefig(svg, format="svg", dpi=200, transparent=True, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
