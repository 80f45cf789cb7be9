"""Readers for the benchmarks that are kept as image files, each in its official order."""

from pathlib import Path

import numpy as np

from gcdbench.data.dataset import Contents
from gcdbench.data.folders import class_folders, locate, read_class_folders, require
from gcdbench.data.image_files import FileImages
from gcdbench.errors import GcdbenchError
from gcdbench_splits import class_lists


def read_cub(root: Path, classes: int | None = None) -> Contents:
    folder = require(root, "train_test_split.txt").parent
    files, labels, is_train = (
        dict(_pairs(folder / f"{name}.txt"))
        for name in ("images", "image_class_labels", "train_test_split")
    )
    try:
        rows = [(files[key], int(labels[key]) - 1) for key in files if is_train[key] == "1"]
    except (KeyError, ValueError) as error:
        raise GcdbenchError(f"The index files in {folder} disagree at {error}.") from error
    rows = [(file, label) for file, label in rows if classes is None or label < classes]
    names = {label: file.partition("/")[0] for file, label in rows}
    return (
        np.array([label for _, label in rows], np.int64),
        [names[label] for label in sorted(names)],
        FileImages([str(folder / "images" / file) for file, _ in rows]),
    )


def read_cars(root: Path) -> Contents:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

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
    if (meta := path.with_name("cars_meta.mat")).is_file():
        names = [name.item() for name in loadmat(meta)["class_names"][0]]
    folder = locate(root, "cars_train") or root / "cars_train"
    if (folder / "cars_train").is_dir():  # Kaggle copies nest it twice.
        folder /= "cars_train"
    return labels, names, FileImages([str(folder / file) for file in files])


def read_aircraft(root: Path) -> Contents:
    index = require(root, "images_variant_trainval.txt")
    rows = _pairs(index)
    names, labels = np.unique([variant for _, variant in rows], return_inverse=True)
    paths = [str(index.with_name("images") / f"{image}.jpg") for image, _ in rows]
    return labels, names.tolist(), FileImages(paths)


def read_herbarium(root: Path) -> Contents:
    folder = root if root.name == "small-train" else require(root, "small-train")
    return _folder_contents(folder, class_folders(folder))


def read_imagenet1k(root: Path) -> Contents:
    folder = _imagenet_train(root)
    return _folder_contents(folder, class_folders(folder))


def read_imagenet100(root: Path) -> Contents:
    folder, wnids = _imagenet_train(root), class_lists()["imagenet100"]["wnids"]
    if missing := sorted(set(wnids) - set(class_folders(folder))):
        raise GcdbenchError(
            f"{folder} lacks {len(missing)} of the 100 classes that GCD papers use, such as "
            f"{missing[0]}. Other sets called ImageNet-100 hold other classes, and their figures "
            "do not compare. Give the whole ImageNet-1K, or run this folder with --dataset PATH."
        )
    return _folder_contents(folder, wnids)


def _imagenet_train(root: Path) -> Path:
    return root if any(root.glob("n[0-9]*/")) else require(root, "train")


def _folder_contents(folder: Path, names: list[str]) -> Contents:
    labels, names, paths = read_class_folders(folder, names)
    return labels, names, FileImages(paths)


def _pairs(path: Path) -> list[tuple[str, str]]:
    """The first word and the rest of each line."""
    lines = (line.strip().partition(" ") for line in path.read_text("utf-8-sig").splitlines())
    return [(first, rest.strip()) for first, _, rest in lines if first]
