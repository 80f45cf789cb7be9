"""A user's labels: a CSV of file and label, or a folder of example folders."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from gcdbench.data.class_folders import find_classes
from gcdbench.data.folders import PHOTO_SUFFIXES
from gcdbench.data.image_files import FileImages, readable_photos
from gcdbench.data.label_marks import OneSpelling, settle_labels
from gcdbench.data.spreadsheets import FILE_HEADINGS, LABEL_HEADINGS, read_columns
from gcdbench.discovery.name_index import NameIndex
from gcdbench.discovery.photos import Photos
from gcdbench.errors import GcdbenchError, listing
from gcdbench.runtime.console import notice

Earlier = Callable[[Path], Mapping[int, str] | None]


def read_labels(
    sources: Sequence[Path],
    photos: Photos,
    file_column: str | None = None,
    label_column: str | None = None,
    earlier: Earlier = lambda table: None,
) -> dict[int, tuple[str, str]]:
    """The path and the label of each labelled image, by its content key."""
    return {key: row for source in sources for key, row in _read(source, photos).items()}


def _read(source: Path, photos: Photos) -> dict[int, tuple[str, str]]:
    if not source.exists():
        raise GcdbenchError(f"--labels: there is no file or folder {source}.")
    pairs = list(_from_folders(source) if source.is_dir() else _from_table(source, photos))
    if not pairs:
        raise GcdbenchError(
            f"{source} labels no photo. Label a few photos of the classes you know."
        )
    labelled: dict[int, tuple[str, str]] = {}
    spelt = OneSpelling(source)
    keys = FileImages([path for path, _ in pairs], own_photos=True).content_keys().tolist()
    for key, (path, raw) in zip(keys, pairs, strict=True):
        label = spelt(raw)
        if (earlier := labelled.setdefault(key, (path, label)))[1] != label:
            copy = "" if earlier[0] == path else f", a copy of {earlier[0]},"
            raise GcdbenchError(
                f"{path}{copy} is labelled both '{earlier[1]}' and '{label}'. Keep one."
            )
    return labelled


def _from_folders(root: Path) -> Iterator[tuple[str, str]]:
    labels = {path: name for name, paths in find_classes(root).items() for path in paths}
    return ((path, labels[path]) for path in readable_photos(list(labels))[0].paths)


def _from_table(table: Path, photos: Photos) -> Iterator[tuple[str, str]]:
    paths = dict(zip(photos.names, photos.images.paths, strict=True))
    index = NameIndex([*paths, *photos.skipped])
    faults = []
    for line, file, label in _labelled_rows(table):
        found = index.closest(file)
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else f"is not in {photos.root}"
            faults.append(f"line {line}: '{file}' {fault}")
        elif found[0] in paths:
            yield paths[found[0]], label
        else:
            notice(f"Leaving out the label on line {line}, because {file} cannot be read.")
    if faults:
        raise GcdbenchError(
            f"{table} must name each photo by its path within the folder:{listing(faults)}"
        )


def _labelled_rows(table: Path) -> list[tuple[int, str, str]]:
    """The line, the file and the class of each row that gives one."""
    rows = read_columns(
        table,
        FILE_HEADINGS,
        LABEL_HEADINGS,
        is_key=lambda cell: cell.lower().endswith(PHOTO_SUFFIXES),
    )
    places: dict[str, str] = {}
    for line, (_, label) in rows:
        places.setdefault(label, f"{table}, line {line}")
    classes = settle_labels(places)
    for mark, count in Counter(y for _, (_, y) in rows if y and not classes[y]).items():
        notice(f"{places[mark]}: taking '{mark}' to mean no label, in {count:,} rows.")
    return [(line, file, name) for line, (file, label) in rows if (name := classes[label])]
