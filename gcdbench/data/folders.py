"""Finding images in folders."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcdbench.console import notice
from gcdbench.data.dataset import Dataset
from gcdbench.data.image_files import readable_photos
from gcdbench.errors import GcdbenchError, listing

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
PHOTO_SUFFIXES = (*IMAGE_SUFFIXES, ".jfif", ".gif", ".avif", ".heic", ".heif")


def image_paths(folder: Path, suffixes: tuple[str, ...] = PHOTO_SUFFIXES) -> list[str]:
    """Every image below `folder` that is not hidden, in the order of torchvision's ImageFolder."""
    found, visited = {}, set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # A link that leads back.
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found[parent] = [n for n in names if n.lower().endswith(suffixes) and n[0] != "."]
    return [os.path.join(parent, n) for parent in sorted(found) for n in sorted(found[parent])]


def class_folders(root: Path) -> list[str]:
    return sorted(e.name for e in os.scandir(root) if e.is_dir() and not e.name.startswith("."))


def read_class_folders(
    root: Path, names: list[str], suffixes: tuple[str, ...] = IMAGE_SUFFIXES
) -> tuple[NDArray[np.int64], list[str], list[str]]:
    """Class ids, class names and paths. A folder without images is not a class."""
    classes = {name: paths for name in names if (paths := image_paths(root / name, suffixes))}
    labels = np.repeat(np.arange(len(classes)), [len(paths) for paths in classes.values()])
    return labels, list(classes), [path for paths in classes.values() for path in paths]


def load_own_folder(root: Path) -> Dataset:
    labels, names, paths = read_class_folders(root, class_folders(root), PHOTO_SUFFIXES)
    photos, kept = readable_photos(paths)
    present, labels = np.unique(labels[kept], return_inverse=True)
    if len(present) < 2:
        raise GcdbenchError(
            f"{root} needs at least two class folders with images in them, and has {len(present)}."
        )
    loose = [n for n in os.listdir(root) if n.lower().endswith(PHOTO_SUFFIXES) and n[0] != "."]
    if loose := sorted(set(loose) - set(names)):
        notice(f"Skipping {len(loose):,} images that are in no class folder:{listing(loose)}")
    return Dataset(root.resolve().name, labels, [names[at] for at in present], photos)


def locate(root: Path, *patterns: str) -> Path | None:
    """The shallowest match in `root` or up to three folders below it."""
    for depth in range(4):
        for pattern in patterns:
            matches = root.glob("*/" * depth + pattern)
            if found := sorted(
                path for path in matches if "/." not in f"/{path.relative_to(root)}"
            ):
                return found[0]
    return None


def require(root: Path, *patterns: str) -> Path:
    if found := locate(root, *patterns):
        return found
    raise GcdbenchError(f"There is no {' or '.join(patterns)} in {root} or in its subfolders.")
