"""A data set of ready-made feature vectors in an .npz file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcdbench.data.dataset import Dataset
from gcdbench.data.label_marks import settle_labels
from gcdbench.data.names import as_text
from gcdbench.errors import GcdbenchError

HOW_TO_SAVE = "Save it with numpy.savez(path, features=..., labels=...), using plain arrays."
# The powers of two between which a row's length can be worked out, and divided by, in float32.
SAFE_EXPONENTS = (-36, 56)


def load_features(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if missing := {"features", "labels"} - set(arrays):
                raise ValueError(f"it has no array '{min(missing)}', only {sorted(arrays)}")
            features, labels = np.asarray(arrays["features"]), np.asarray(arrays["labels"])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if path.suffix.lower() != ".npz":
            raise GcdbenchError(
                "--dataset takes a data set's name, a folder of class folders, a .csv or .parquet "
                "list, or an .npz file with the arrays features and labels. "
                f"{path} is none of these. {HOW_TO_SAVE}"
            ) from error
        raise GcdbenchError(
            f"{path} is not a usable .npz file (pickles never are): {error}. {HOW_TO_SAVE}"
        ) from error
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if features.ndim != 2 or features.dtype.kind not in "fiub" or not features.size:
        raise GcdbenchError(
            f"{path}: features must be numbers of shape [items, dimensions], "
            f"not {features.dtype} of shape {list(features.shape)}."
        )
    if labels.shape != features.shape[:1]:
        raise GcdbenchError(
            f"{path} has {len(features):,} rows of features but labels of shape "
            f"{list(labels.shape)}. It needs one label a row."
        )
    broken = ~np.isfinite(features).all(1)
    if broken.any():
        raise GcdbenchError(
            f"{path} has NaN or infinity in {broken.sum():,} rows, first in row {broken.argmax()}."
        )
    names, ids = _classes(labels, path)
    if len(names) < 2:
        raise GcdbenchError(f"{path} has one class only, so there is nothing to discover.")
    features = within_float32(features)
    if _all_alike(features):
        fault = "the same once scaled to unit length" if features.any() else "zero"
        raise GcdbenchError(
            f"{path}: every row of features is {fault}, so nothing tells the classes apart. "
            "Check the code that made them."
        )
    return Dataset(as_text(path.stem), ids, names, features)


def within_float32(features: NDArray[Any]) -> NDArray[np.float32]:
    """Methods see each row at unit length, so scaling one by a power of two changes nothing."""
    if features.dtype.kind != "f":
        features = features.astype(np.float32)
    exponents = np.frexp(np.maximum(features.max(1), -features.min(1)))[1]
    extreme = (exponents < SAFE_EXPONENTS[0]) | (exponents > SAFE_EXPONENTS[1])
    features[extreme] = np.ldexp(features[extreme], -exponents[extreme, None])
    return np.ascontiguousarray(features, np.float32)


def _all_alike(features: NDArray[np.float32]) -> bool:
    directions = (row / (np.linalg.norm(row) or 1) for row in features)
    first = next(directions)
    return all(np.allclose(direction, first, rtol=5e-7, atol=0) for direction in directions)


def _classes(labels: NDArray[Any], path: Path) -> tuple[list[str], NDArray[np.int64]]:
    """The names in the sorted order of the labels, and each row's class id."""
    values, rows, ids = np.unique(labels, return_index=True, return_inverse=True)
    texts = [
        as_text(v.decode(errors="surrogateescape") if isinstance(v, bytes) else str(v))
        for v in values
    ]
    places = {text: f"{path}, row {row}" for text, row in zip(texts, rows, strict=True)}
    meanings, cast_marks = settle_labels(places), _cast_marks(values)
    for text in texts:
        if meanings[text] is None or text in cast_marks:
            raise GcdbenchError(
                f"{places[text]} has the label {text.strip() or repr(text)}, which usually means "
                "unlabelled. A benchmark needs the true class of every row, and hides labels "
                "itself. Remove such rows, or rename the class if it is one."
            )
    names = [text for text in texts if meanings[text] == text]
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers[meanings[text]] for text in texts], np.int64)[ids]


def _cast_marks(values: NDArray[Any]) -> tuple[str, ...]:
    """What -1 becomes as an unsigned number, and NaN or R's NA as a signed one."""
    if values.dtype.kind == "u" and values[-2:][0] != np.iinfo(values.dtype).max - 1:
        return (str(np.iinfo(values.dtype).max),)
    if values.dtype.kind == "f":
        return ("inf", "-inf")
    return (str(-(2**31)), str(-(2**63)))
