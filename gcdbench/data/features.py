"""A data set of ready-made feature vectors in an .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from gcdbench.data.dataset import Dataset
from gcdbench.errors import GcdbenchError

HOW_TO_SAVE = "Save it with numpy.savez(path, features=..., labels=...), using plain arrays."


def load_features(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if missing := {"features", "labels"} - set(arrays):
                raise ValueError(f"it has no array '{min(missing)}', only {sorted(arrays)}")
            features, labels = np.asarray(arrays["features"]), np.asarray(arrays["labels"])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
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
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(features, np.float32)
    broken = ~np.isfinite(features).all(1) | (labels != labels)
    if broken.any():
        raise GcdbenchError(
            f"{path} has NaN or infinity in {broken.sum():,} rows, first in row {broken.argmax()}."
        )
    names, ids = np.unique(labels, return_inverse=True)
    if names.dtype.kind in "if" and names[0] == -1:
        raise GcdbenchError(
            f"{path} has the label -1, which usually means unlabelled. A benchmark needs the true "
            "class of every row, and hides labels itself."
        )
    if len(names) < 2:
        raise GcdbenchError(f"{path} has one class only, so there is nothing to discover.")
    return Dataset(path.stem, ids, [str(name) for name in names], features)
