"""What the HTML page takes from runs' local files: a t-SNE, sample images and their captions."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcdbench.report.entries import Entry
from gcdbench.report.options import METRICS, Options
from gcdbench.report.templating import packed, picture_address
from gcdbench.results.samples import FILE_NAME, Sample
from gcdbench.results.schema import Result
from gcdbench.runtime.console import notice, printable, progress
from gcdbench.storage.files import atomic_write, fingerprint

LEAST_POINTS = 5
# A t-SNE takes seconds and a row's pictures 40 kB, so a page of more runs than this is rationed.
MANY_RUNS, RATION_OF_ROWS = 300, 40
RATIONED = (
    f"A page of over {MANY_RUNS} runs has pictures for {RATION_OF_ROWS} rows, and computes no "
    "new t-SNE. For the rest, narrow `gcdbench table` with --dataset or --methods."
)


def pictures_of(
    entries: Sequence[Entry], options: Options, runs: int
) -> dict[Entry, dict[str, Any]]:
    """From each entry's first seed that has local files. `missing` says why any are left out."""
    if options.local_files is None:
        return {}
    found = {
        entry: seed
        for entry in _best_first(entries, METRICS[options.metric][0])
        if entry.kind != "oracle"
        and not entry.board.held_out
        and (seed := _first_with_sample(entry, options.local_files))
    }
    is_rationed = runs > MANY_RUNS
    chosen = list(found)[: RATION_OF_ROWS if is_rationed else None]
    pictures: dict[Entry, dict[str, Any]] = {e: {"missing": RATIONED} for e in found}
    with progress("Drawing pictures", len(chosen)) as advance:
        for entry in chosen:
            pictures[entry] = _pictures(*found[entry], may_compute=not is_rationed)
            advance(1)
    if any("missing" in each for each in pictures.values()):
        notice(RATIONED)
    return pictures


def _best_first(entries: Sequence[Entry], score: str) -> list[Entry]:
    """The best of every board and data set, then the second best of each, and so on."""
    rivals = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: -(entry.mean(score) or 0.0)):
        rivals[entry.board, entry.data].append(entry)
    return list(filter(None, chain.from_iterable(zip_longest(*rivals.values()))))


def _first_with_sample(entry: Entry, results: Path) -> tuple[Result, Path] | None:
    folders = ((result, result.run.local_files(results)) for result in entry.results)
    return next(((r, folder) for r, folder in folders if os.path.isfile(folder / FILE_NAME)), None)


def _pictures(result: Result, folder: Path, may_compute: bool) -> dict[str, Any]:
    if (sample := Sample.load(folder)) is None:
        return {}
    names = [*map(printable, sample.class_names.tolist()), "no class"]
    matched = np.where(sample.matched < 0, len(names) - 1, sample.matched.clip(max=len(names) - 1))
    pictures = {
        "seed": str(result.run.seed),
        "classes": names,
        "known": result.run.data.known_classes,
        "targets": sample.targets.tolist(),
        "matched": matched.tolist(),
        "images": [picture_address(Image.fromarray(pixels)) for pixels in sample.pictures],
        "captions": [list(map(printable, captions.tolist())) for captions in sample.captions],
    }
    if not sample.features.size or len(sample.features) < LEAST_POINTS:
        return pictures
    points = _tsne(sample, folder, may_compute)
    return pictures | ({"missing": RATIONED} if points is None else {"tsne": packed(points)})


def _tsne(sample: Sample, folder: Path, may_compute: bool) -> NDArray[np.float32] | None:
    """It takes seconds, so it is kept with the run's other local files."""
    path = folder / f"tsne-{fingerprint(sample.features.tobytes())}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as arrays:
        return arrays["points"]
    if not may_compute:
        return None
    from sklearn.manifold import TSNE

    features = sample.features.astype(np.float32)
    start = np.random.RandomState(0).normal(0, 1e-4, (len(features), 2)).astype(np.float32)
    points = TSNE(perplexity=min(30, len(features) / 4), init=start, max_iter=500).fit_transform(
        features
    )
    with suppress(OSError), atomic_write(path) as file:
        np.savez(file, points=points)
    return points
