"""The leaderboard as one self-contained HTML page."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcdbench.report import charts
from gcdbench.report.entries import Entry
from gcdbench.report.grid import Grid, make_grids
from gcdbench.report.options import METRICS, Options
from gcdbench.report.templating import fill, picture_address
from gcdbench.results.samples import Sample
from gcdbench.results.schema import Result
from gcdbench.runtime.console import printable, progress
from gcdbench.storage.files import atomic_write, fingerprint

LEAST_POINTS = 5


def to_html(entries: Sequence[Entry], options: Options) -> str:
    boards = [
        {"grid": grid, "datasets": _datasets(grid, options)}
        for grid in make_grids(entries, options)
    ]
    runs = {result.run.id for entry in entries for result in entry.results}
    return fill(
        "leaderboard.html",
        boards=boards,
        runs=len(runs),
        metric=options.metric,
        heading=_heading(options),
    )


def _heading(options: Options) -> str:
    score = METRICS[options.metric][0]
    return f"{options.metric} ALL".removeprefix("standard ") if score == "all" else score.upper()


def _datasets(grid: Grid, options: Options) -> list[dict[str, Any]]:
    score = METRICS[options.metric][0]
    by_data = defaultdict(list)
    for label, entry in grid.entries:
        if entry.kind in ("measured", "external"):
            by_data[entry.data].append((label, entry))
    sections = []
    for data, members in sorted(by_data.items()):
        timed = [
            (label, entry.backbone, entry.seconds, entry.mean(score) or 0.0)
            for label, entry in members
            if entry.seconds is not None
        ]
        cards = []
        with progress(f"Drawing {data.name}", len(members)) as advance:
            for label, entry in members:
                cards.append(_card(label, entry, options))
                advance(1)
        chart = charts.score_against_time(timed, _heading(options)) if timed else None
        sections.append({"name": data.name, "chart": chart, "cards": cards})
    return sections


def _card(label: str, entry: Entry, options: Options) -> dict[str, Any]:
    """The pictures of an entry's first seed."""
    result, results, score = entry.results[0], options.local_files, METRICS[options.metric][0]
    folder = results and result.run.local_files(results)
    sample = Sample.load(folder) if folder else None
    feature_map = None
    if folder and sample and sample.features.size and len(sample.features) >= LEAST_POINTS:
        known = result.run.data.known_classes
        feature_map = charts.feature_map(_tsne(sample, folder), sample.targets, known)
    curve = result.curve
    if options.metric != "standard":  # Epochs are scored by the standard metric alone.
        curve = [epoch.model_copy(update={"accuracy": None}) for epoch in curve]
    return {
        "label": label,
        "result": result,
        "score": entry.scores[0][score],
        "bars": _bars(entry, options.metric),
        "curve": charts.training_curve(curve) if curve else None,
        "curve_is_scored": any(epoch.accuracy for epoch in curve),
        "map": feature_map,
        "pictures": _pictures(sample) if sample else [],
    }


def _bars(entry: Entry, metric: str) -> dict[str, list[float]]:
    """Only the standard matching tells the kinds of mistake apart."""
    if metric == "standard":
        return _confusion(entry.results)
    scores = {"Old": entry.mean("old"), "New": entry.mean("new")}
    return {group: [right, 100 - right] for group, right in scores.items() if right is not None}


def _confusion(results: Sequence[Result]) -> dict[str, list[float]]:
    """For old and for new images, the percentages that are right, mixed up within, and across."""
    counts = np.sum([list(dict(result.metrics.confusion).values()) for result in results], axis=0)
    rows = zip(("Old", "New"), counts.reshape(2, 3), strict=True)
    return {name: (100 * row / row.sum()).tolist() for name, row in rows if row.sum()}


def _tsne(sample: Sample, folder: Path) -> NDArray[np.float32]:
    """It takes seconds, so it is kept with the run's other local files."""
    path = folder / f"tsne-{fingerprint(sample.features.tobytes())}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as arrays:
        return arrays["points"]
    from sklearn.manifold import TSNE

    features = sample.features.astype(np.float32)
    start = np.random.RandomState(0).normal(0, 1e-4, (len(features), 2)).astype(np.float32)
    points = TSNE(perplexity=min(30, len(features) / 4), init=start, max_iter=500).fit_transform(
        features
    )
    with suppress(OSError), atomic_write(path) as file:
        np.savez(file, points=points)
    return points


def _pictures(sample: Sample) -> list[dict[str, Any]]:
    names = [*map(printable, sample.class_names.tolist()), "no class"]
    return [
        {
            "address": picture_address(Image.fromarray(pixels)),
            "truth": names[target],
            "matched": names[min(matched, len(names) - 1)],
            "captions": list(map(printable, captions.tolist())),
        }
        for pixels, target, matched, captions in zip(
            sample.pictures, sample.targets, sample.matched, sample.captions, strict=False
        )
    ]
