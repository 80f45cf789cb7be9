"""Readers for the benchmarks that are kept as image files, each in its official order."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from gcdbench.data.dataset import Contents
from gcdbench.data.folders import (
    IMAGE_SUFFIXES,
    absent,
    first_fit,
    image_paths,
    locate,
    matches,
    require,
    subfolders,
)
from gcdbench.data.image_files import FileImages
from gcdbench.data.names import as_text
from gcdbench.errors import GcdbenchError
from gcdbench_splits import class_lists

WNID_FOLDERS = "n[0-9]*/"


def read_cub(root: Path, held_out: bool, classes: int | None = None) -> Contents:
    # NABirds has index files of the same names.
    found = matches(root, "train_test_split.txt")
    index = first_fit(found, lambda index: any(index.parent.glob("images/001.*")))
    if index is None:
        raise absent(root, "train_test_split.txt")
    folder = index.parent
    files, labels, is_train = (
        dict(_pairs(folder / f"{name}.txt"))
        for name in ("images", "image_class_labels", "train_test_split")
    )
    try:
        wanted = [key for key in files if is_train[key] == ("0" if held_out else "1")]
        rows = [(files[key], int(labels[key]) - 1) for key in wanted]
    except (KeyError, ValueError) as error:
        raise GcdbenchError(f"The index files in {folder} disagree at {error}.") from error
    rows = [(file, label) for file, label in rows if classes is None or label < classes]
    names = {label: file.partition("/")[0] for file, label in rows}
    return (
        np.searchsorted(sorted(names), [label for _, label in rows]).astype(np.int64),
        [names[label] for label in sorted(names)],
        FileImages([str(folder / "images" / file) for file, _ in rows]),
    )


def read_cars(root: Path, held_out: bool) -> Contents:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    part = "cars_test" if held_out else "cars_train"
    if held_out:  # It is a download of its own, and so may lie anywhere.
        path: Path | None = require(root, "cars_test_annos_withlabels.mat")
    else:
        path = locate(root, "cars_train_annos.mat")
    if path is None:
        raise GcdbenchError(
            f"There is no devkit/cars_train_annos.mat in {root}. It holds the labels and the "
            "official order, and Kaggle copies lack it. Unpack car_devkit.tgz beside cars_train/."
        )
    try:
        records = loadmat(path)["annotations"][0]
        labels = np.array([record[4].item() - 1 for record in records], np.int64)
        files = [record[5].item() for record in records]
    except (MatReadError, OSError, ValueError, TypeError, LookupError) as error:
        raise GcdbenchError(f"{path} does not hold the Stanford Cars annotations.") from error
    names = [str(number + 1) for number in np.unique(labels)]
    if (
        meta := (locate(root, "cars_train_annos.mat") or path).with_name("cars_meta.mat")
    ).is_file():
        names = [name.item() for name in loadmat(meta)["class_names"][0]]
    beside = path.parent.with_name(part) if path.parent != root else root / part
    folder = beside if beside.is_dir() else locate(root, f"{part}/") or root / part
    if (folder / part).is_dir():  # Kaggle copies nest it twice.
        folder /= part
    return labels, names, FileImages([str(folder / file) for file in files])


def read_aircraft(root: Path, held_out: bool) -> Contents:
    index = require(root, f"images_variant_{'test' if held_out else 'trainval'}.txt")
    rows = _pairs(index)
    names, labels = np.unique([variant for _, variant in rows], return_inverse=True)
    paths = [str(index.with_name("images") / f"{image}.jpg") for image, _ in rows]
    return labels, names.tolist(), FileImages(paths)


def read_herbarium(root: Path, held_out: bool) -> Contents:
    folder = root if root.name == "small-train" else require(root, "small-train/")
    folder = _held_out_folder(folder, "small-validation") if held_out else folder
    return _folder_contents(folder, subfolders(folder))


def read_imagenet1k(root: Path, held_out: bool) -> Contents:
    folder = _imagenet_train(root, lambda found: len(found) == 1000)
    folder = _held_out_folder(folder, "val") if held_out else folder
    return _folder_contents(folder, subfolders(folder))


def read_imagenet100(root: Path, held_out: bool) -> Contents:
    wnids = class_lists()["imagenet100"]["wnids"]
    folder = _imagenet_train(root, set(wnids).issubset)
    if missing := sorted(set(wnids) - set(subfolders(folder))):
        raise GcdbenchError(
            f"{folder} lacks {len(missing)} of the 100 classes that GCD papers use, such as "
            f"{missing[0]}. Other sets called ImageNet-100 hold other classes, and their figures "
            "do not compare. Give the whole ImageNet-1K, or run this folder with --dataset PATH."
        )
    return _folder_contents(_held_out_folder(folder, "val") if held_out else folder, wnids)


def _held_out_folder(training: Path, name: str) -> Path:
    folder = training.absolute().with_name(name)
    if not folder.is_dir() or not subfolders(folder):
        raise GcdbenchError(f"They must be sorted into a folder for each class, in {folder}.")
    return folder


def _imagenet_train(root: Path, complete: Callable[[list[str]], bool]) -> Path:
    """Other data sets below the same root have a `train` too, and some have a part of the wnids."""
    if any(root.glob(WNID_FOLDERS)):
        return root
    found = (folder for folder in matches(root, "train/") if any(folder.glob(WNID_FOLDERS)))
    if folder := first_fit(found, lambda folder: complete(subfolders(folder))):
        return folder
    raise absent(root, "train/<wnid>/")


def _folder_contents(folder: Path, names: list[str]) -> Contents:
    """A folder without images is not a class."""
    classes = {
        name: paths for name in names if (paths := image_paths(folder / name, IMAGE_SUFFIXES))
    }
    labels = np.repeat(np.arange(len(classes)), [len(paths) for paths in classes.values()])
    images = FileImages([path for paths in classes.values() for path in paths])
    return labels, list(map(as_text, classes)), images


def _pairs(path: Path) -> list[tuple[str, str]]:
    """The first word and the rest of each line."""
    lines = (line.strip().partition(" ") for line in path.read_text("utf-8-sig").splitlines())
    return [(first, rest.strip()) for first, _, rest in lines if first]
