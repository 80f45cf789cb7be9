"""Finding images and files in folders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import notice

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
PHOTO_SUFFIXES = (*IMAGE_SUFFIXES, ".jfif", ".gif", ".avif", ".heic", ".heif", ".hif")
RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".mxf", ".tlv", ".webm", ".wmv"),
)
CAMERA_SUFFIXES = (*PHOTO_SUFFIXES, *RAW_SUFFIXES, *VIDEO_SUFFIXES)
# Hidden folders, and the thumbnails, deleted files and snapshots of systems and network drives.
_CLUTTER = re.compile(
    r"\..*|[@#$]recycle(\.bin)?|@eaDir|@__thumb|@tmp|@sharebin|@Transcode|[#~]snapshot"
    r"|@Recently-Snapshot|(?-i:RECYCLER)|System Volume Information|found\.\d{3}|lost\+found"
    r"|__MACOSX|Network Trash Folder|Temporary Items|__pycache__",
    re.IGNORECASE | re.DOTALL,
)


def image_paths(folder: Path, suffixes: tuple[str, ...] = PHOTO_SUFFIXES) -> list[str]:
    """Every image below `folder` but for clutter, in the order of torchvision's ImageFolder."""
    found, visited = {}, set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # A link that leads back.
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _CLUTTER.fullmatch(name))
        found[parent] = [name for name in names if is_image_name(name, suffixes)]
    return [os.path.join(parent, n) for parent in sorted(found) for n in sorted(found[parent])]


def photo_paths(folder: Path) -> list[str]:
    """As `image_paths`, with a notice of what else a camera has left there."""
    paths = image_paths(folder, CAMERA_SUFFIXES)
    for kind, suffixes in (("RAW", RAW_SUFFIXES), ("video", VIDEO_SUFFIXES)):
        if others := [path for path in paths if path.lower().endswith(suffixes)]:
            files = "file" if len(others) == 1 else "files"
            notice(
                f"Skipping {len(others):,} {kind} {files}, such as {others[0]}. "
                "Export JPEGs from any that should count."
            )
    return [path for path in paths if path.lower().endswith(PHOTO_SUFFIXES)]


def is_image_name(name: str, suffixes: tuple[str, ...] = PHOTO_SUFFIXES) -> bool:
    return name.lower().endswith(suffixes) and not name.startswith(".")


def subfolders(root: Path) -> list[str]:
    return sorted(e.name for e in os.scandir(root) if e.is_dir() and not _CLUTTER.fullmatch(e.name))


def matches(root: Path, *patterns: str) -> Iterator[Path]:
    """The matches in `root` or up to three folders below it, the shallowest first."""
    for depth in range(4):
        for pattern in patterns:
            for path in sorted(root.glob("*/" * depth + pattern)):
                if not any(map(_CLUTTER.fullmatch, path.relative_to(root).parts)):
                    yield path


def first_fit(paths: Iterable[Path], fits: Callable[[Path], bool]) -> Path | None:
    """Failing that the first of all, whose reader can then say what is wrong with it."""
    first = None
    for path in paths:
        if fits(path):
            return path
        first = first or path
    return first


def locate(root: Path, *patterns: str) -> Path | None:
    return next(matches(root, *patterns), None)


def require(root: Path, *patterns: str) -> Path:
    if found := locate(root, *patterns):
        return found
    raise absent(root, *patterns)


def absent(root: Path, *names: str) -> GcdbenchError:
    return GcdbenchError(f"There is no {' or '.join(names)} in {root} or in its subfolders.")
