"""The data sets by name, and the one way to load any data set."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gcdbench.data import cifar, layouts, lists
from gcdbench.data.class_folders import load_own_folder
from gcdbench.data.dataset import ArrayImages, Contents, Dataset
from gcdbench.data.download import Archive
from gcdbench.data.features import load_features
from gcdbench.data.image_files import FileImages
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.runtime.console import notice
from gcdbench.storage.files import fingerprint
from gcdbench_splits import fingerprints

DIGITS = "digits"


@dataclass(frozen=True)
class Benchmark:
    description: str
    classes: int
    images: int
    read: Callable[[Path, bool], Contents]  # From its folder, and whether the held-out images.
    source: Archive | str  # What to download, or instructions for the user.
    split_as: str | None = None
    tuned_as: str | None = None
    has_held_out: bool = True


def _cifar(classes: int, megabytes: int, md5: str) -> Archive:
    name = f"cifar-{classes}-python.tar.gz"
    mirror = f"https://dataset.bj.bcebos.com/cifar/{name}"  # PaddlePaddle's.
    url = f"https://www.cs.toronto.edu/~kriz/{name}"
    return Archive(url, megabytes, f"md5:{md5}", mirrors=(mirror,))


_CIFAR100 = _cifar(100, 169, "eb9058c3a382ffc7106e4002c42a8d85")
_CUB = Archive(
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
    1150,
    "md5:97eceeb196236b17998738112f37df78",
    mirrors=("https://s3.amazonaws.com/fast-ai-imageclas/CUB_200_2011.tgz",),  # fast.ai's.
)
_IMAGENET = (
    "Get the ILSVRC2012 training images from https://image-net.org, which needs an account, and "
    "unpack them as DIR/train/<wnid>/*.JPEG."
)
BENCHMARKS = {
    "cifar10": Benchmark(
        "CIFAR-10",
        10,
        50_000,
        cifar.read_cifar10,
        _cifar(10, 170, "c58f30108f718f92721af3b95e74349a"),
    ),
    "cifar100": Benchmark("CIFAR-100", 100, 50_000, cifar.read_cifar100, _CIFAR100),
    "imagenet100": Benchmark("ImageNet-100", 100, 127_115, layouts.read_imagenet100, _IMAGENET),
    "imagenet1k": Benchmark("ImageNet-1K", 1000, 1_281_167, layouts.read_imagenet1k, _IMAGENET),
    "cub": Benchmark("CUB-200-2011", 200, 5_994, layouts.read_cub, _CUB),
    "scars": Benchmark(
        "Stanford Cars",
        196,
        8_144,
        layouts.read_cars,
        "Its official links are dead. From a copy of the original release, put the images in "
        "DIR/cars_train/ and the devkit in DIR/devkit/ (cars_train_annos.mat is what counts).",
    ),
    "aircraft": Benchmark(
        "FGVC-Aircraft",
        100,
        6_667,
        layouts.read_aircraft,
        Archive(
            "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/"
            "fgvc-aircraft-2013b.tar.gz",
            2750,
            None,
        ),
    ),
    "herbarium19": Benchmark(
        "Herbarium19",
        683,
        34_225,
        layouts.read_herbarium,
        "It has non-commercial terms, which you must accept yourself. Get small-train.tar.gz (md5 "
        "8bf1985008dea8f79da1d9668b065543) from https://www.kaggle.com/c/herbarium-2019-fgvc6 "
        "and unpack it as DIR/small-train/<class>/*.jpg.",
    ),
    "cub50": Benchmark(
        "CUB's first 50 classes, for development",
        50,
        1_500,
        partial(layouts.read_cub, classes=50),
        _CUB,
        tuned_as="cub",
    ),
    "cifar100-dev": Benchmark(
        "A fixed fifth of CIFAR-100, for development",
        100,
        10_000,
        cifar.read_cifar100_development_part,
        _CIFAR100,
        split_as="cifar100",
        tuned_as="cifar100",
        has_held_out=False,  # CIFAR-100's own must not guide a default.
    ),
}
NAMES = (*BENCHMARKS, DIGITS)
DEVELOPMENT_SETS = (DIGITS, "cub50", "cifar100-dev")


def load_dataset(name: str | Path, data: Path | None = None) -> Dataset:
    """A benchmark by name, with `data` as its local copy; a folder of class folders; a list, with
    `data` as the folder of its files; or an .npz."""
    if isinstance(name, str) and name in BENCHMARKS:
        return _load_benchmark(name, data and data.expanduser())
    if name == DIGITS:
        return _load_digits()
    path = Path(name).expanduser()
    if not str(name) or not path.exists():
        if len(path.parts) > 1 or path.suffix:
            raise GcdbenchError(f"There is no file or folder {path}.")
        error = unknown("data set", str(name), NAMES)
        raise GcdbenchError(f"{error} A folder of class folders, a list or an .npz file works too.")
    if lists.is_list(path):
        own = lists.load_list(path, data and data.expanduser())
    elif data:
        raise GcdbenchError(f"--data goes with a data set's name, but '{name}' is a path itself.")
    else:
        own = load_own_folder(path) if path.is_dir() else load_features(path)
    return replace(own, name=f"{own.name}-own") if own.name in NAMES else own


def _load_digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
    return Dataset(DIGITS, digits.target, list("0123456789"), ArrayImages(pixels))


def _load_benchmark(name: str, data: Path | None) -> Dataset:
    benchmark = BENCHMARKS[name]
    root, (labels, class_names, images) = _read(name, benchmark, data)
    recorded_as, order = name, fingerprint(labels.astype("<i8").tobytes())
    if len(labels) != benchmark.images or order != fingerprints().get(name, {}).get(
        "labels", order
    ):
        recorded_as = f"{name}-unofficial"
        notice(
            f"This copy's {len(labels):,} images are not the {benchmark.images:,} of {name} in "
            f"their official order, so results are recorded as {recorded_as}."
        )
    split_as, tuned_as = benchmark.split_as or name, benchmark.tuned_as or name
    held_out = partial(benchmark.read, root, True) if benchmark.has_held_out else None
    return Dataset(recorded_as, labels, class_names, images, split_as, tuned_as, held_out)


def _read(name: str, benchmark: Benchmark, data: Path | None) -> tuple[Path, Contents]:
    source = benchmark.source
    if data and not data.exists():
        raise GcdbenchError(f"--data: there is no file or folder {data}.")
    if data and data.is_dir():
        return _read_folder(name, benchmark, data / name if (data / name).is_dir() else data)
    if data and (data.suffix not in (".gz", ".tgz") or isinstance(source, str)):
        raise GcdbenchError(f"--data must be the folder that holds {name}, not the file {data}.")
    if isinstance(source, str):
        raise GcdbenchError(f"{name} cannot be downloaded for you. {source} Then add --data DIR.")
    return source.obtain(partial(_read_unpacked, name, benchmark), data)


def _read_folder(name: str, benchmark: Benchmark, root: Path) -> tuple[Path, Contents]:
    labels, class_names, images = benchmark.read(root, False)
    found = np.unique(labels)
    if found.tolist() != list(range(benchmark.classes)) or len(class_names) != benchmark.classes:
        raise GcdbenchError(
            f"{name} has {benchmark.classes} classes, but this copy has images of {len(found)} and "
            f"names for {len(class_names)}. Complete it, or run a folder of class folders as your "
            "own data set with --dataset PATH."
        )
    return root, (labels, class_names, images)


def _read_unpacked(name: str, benchmark: Benchmark, root: Path) -> tuple[Path, Contents]:
    """A user's folder may hold the index files alone, but an archive has to be whole."""
    _, (labels, class_names, images) = _read_folder(name, benchmark, root)
    paths = images.paths if isinstance(images, FileImages) else []
    if missing := sum(not os.path.isfile(path) for path in paths):
        raise GcdbenchError(f"{missing:,} of {len(paths):,} images are missing from {root}.")
    return root, (labels, class_names, images)
