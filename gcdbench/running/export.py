"""A run's predictions as a table, and its features as a data set."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from gcdbench.data.catalogue import NAMES, load_dataset
from gcdbench.data.image_files import FileImages
from gcdbench.data.names import as_text
from gcdbench.data.presets import find_preset
from gcdbench.data.splits import UNSCORED, Split, make_split, subsample
from gcdbench.data.spreadsheets import to_csv
from gcdbench.errors import GcdbenchError
from gcdbench.results.matching import match
from gcdbench.results.predictions import FILE_NAME, load_clusters
from gcdbench.results.schema import Result
from gcdbench.results.store import read_result
from gcdbench.running.origin import Origin
from gcdbench.runtime.process import borrowed_process
from gcdbench.storage.files import write_output


def export(path: Path, output: Path, data: Path | None = None, **model_options: Any) -> None:
    if (suffix := output.suffix.lower()) not in (".csv", ".npz"):
        raise GcdbenchError(f"--output must end in .csv or .npz, and {output} does not.")
    result = read_result(path)
    origin = Origin.load(path.with_suffix("")).moved({"data": str(data)} if data else {})
    place, images = (Path(each) if each else None for each in (origin.data, origin.images))
    if place and output.exists() and place.exists() and output.samefile(place):
        raise GcdbenchError(f"{output} is the run's own data set. Give another --output.")
    split = _split_of(result, place, images)
    content = (
        _table(
            path, result, split, images or (place.parent if place and place.is_file() else place)
        )
        if suffix == ".csv"
        else _features(path, split, model_options)
    )
    write_output(output, content)


def _split_of(result: Result, place: Path | None, images: Path | None) -> Split:
    record = result.run.data
    if (name := record.dataset.removesuffix("-unofficial")) in NAMES:
        dataset = load_dataset(name, place)
    elif place and place.exists():
        dataset = load_dataset(place, images)
    else:
        raise GcdbenchError(f"Say where the data set {record.dataset} is now, with --data PATH.")
    if dataset.fingerprint == record.dataset_fingerprint:
        whole = make_split(dataset, record.protocol, **record.overrides)
        split = subsample(whole, find_preset(result.run.preset, dataset))
        if split.fingerprint == record.split_fingerprint:
            return split
    raise GcdbenchError(
        f"{place or name} does not have the images and labels of this run. "
        "Give those with --data PATH."
    )


def _table(path: Path, result: Result, split: Split, place: Path | None) -> bytes:
    if not (predictions := path.with_suffix("") / FILE_NAME).is_file():
        raise GcdbenchError(f"There is no {predictions}. It stays on the machine that did the run.")
    clusters, targets = load_clusters(predictions, split), split.targets[~split.labelled_mask]
    clusters, targets = clusters[split.scored], targets[split.scored]
    matched = match(clusters, targets)
    if abs(100 * np.mean(matched == targets) - result.metrics.standard.all) > 1e-9:
        raise GcdbenchError(f"{predictions} has changed: it no longer gives the stored score.")
    items, names = split.dataset.items, dict(enumerate(split.class_names))

    def file(index: int) -> str:
        if not isinstance(items, FileImages):
            return ""
        whole = Path(items.paths[index])
        return as_text(
            (
                whole.relative_to(place) if place and whole.is_relative_to(place) else whole
            ).as_posix()
        )

    columns = (split.unlabelled[split.scored], targets, clusters, matched)
    rows = (
        (index, file(index), names[target], cluster, names.get(best, ""), int(best == target))
        for index, target, cluster, best in zip(*(c.tolist() for c in columns), strict=True)
    )
    return to_csv(["index", "file", "label", "cluster", "matched", "right"], rows).encode()


def _features(path: Path, split: Split, model_options: dict[str, Any]) -> bytes:
    split = split.keep(split.targets != UNSCORED)
    with borrowed_process():
        from gcdbench.running.model import open_model
        from gcdbench.running.problem import inputs_of

        model = open_model(path, **model_options)
        inputs = inputs_of(split.dataset, split.indices, model.compute)
        features = model.features_of(inputs).cpu().numpy()
    np.savez(content := io.BytesIO(), features=features, labels=split.targets, index=split.indices)
    return content.getvalue()
