"""A user's labels: a CSV of file and label, or a folder of example folders."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from gcdbench.console import notice
from gcdbench.data.folders import PHOTO_SUFFIXES, class_folders, read_class_folders
from gcdbench.data.image_files import FileImages, readable_photos
from gcdbench.data.spreadsheets import read_columns
from gcdbench.discovery.photos import Photos
from gcdbench.errors import GcdbenchError, listing

FILE_HEADINGS = ("file", "filename", "file name", "file_name", "path", "image", "photo")
LABEL_HEADINGS = ("label", "class", "category", "species")
Parts = tuple[str, ...]


def read_labels(source: Path, photos: Photos) -> dict[int, tuple[str, str]]:
    """The path and the label of each labelled image, by its content key."""
    if not source.exists():
        raise GcdbenchError(f"--labels: there is no file or folder {source}.")
    pairs = list(_from_folders(source) if source.is_dir() else _from_table(source, photos))
    if not pairs:
        raise GcdbenchError(
            f"{source} labels no photo. Label a few photos of the classes you know."
        )
    labelled: dict[int, tuple[str, str]] = {}
    spellings: dict[str, str] = {}
    keys = FileImages([path for path, _ in pairs], own_photos=True).content_keys().tolist()
    for key, (path, raw) in zip(keys, pairs, strict=True):
        label = " ".join(normalize("NFC", raw).split())
        if (first := spellings.setdefault(_plain(label), label)) != label:
            raise GcdbenchError(
                f"{source} has both '{first}' and '{label}'. Spell one class one way."
            )
        if (earlier := labelled.setdefault(key, (path, label)))[1] != label:
            copy = "" if earlier[0] == path else f", a copy of {earlier[0]},"
            raise GcdbenchError(
                f"{path}{copy} is labelled both '{earlier[1]}' and '{label}'. Keep one."
            )
    return labelled


def _plain(label: str) -> str:
    """What two spellings of one class share: no case, letter width, full stop or unseen mark."""
    return "".join(filter(str.isprintable, normalize("NFKC", label))).casefold().rstrip(".")


def _from_folders(root: Path) -> Iterator[tuple[str, str]]:
    ids, names, paths = read_class_folders(root, class_folders(root), PHOTO_SUFFIXES)
    examples, kept = readable_photos(paths)
    return zip(examples.paths, (names[at] for at in ids[kept]), strict=True)


def _from_table(table: Path, photos: Photos) -> Iterator[tuple[str, str]]:
    paths = dict(zip(photos.names, photos.images.paths, strict=True))
    by_file_name = defaultdict(list)
    for name in [*paths, *photos.skipped]:
        by_file_name[_parts(name)[-1].casefold()].append(name)
    faults = []
    for line, (file, label) in read_columns(table, FILE_HEADINGS, LABEL_HEADINGS):
        if not label:
            continue
        found = _closest(_parts(file), by_file_name[_parts(file)[-1].casefold()])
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


def _parts(path: str) -> Parts:
    parts = normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".")) or ("",)


def _closest(given: Parts, names: list[str]) -> list[str]:
    """The names that best fit a path which may start higher or lower than the photos' folder."""

    def fit(name: str) -> tuple[int, bool, bool] | None:
        own = _parts(name)
        shared = min(len(own), len(given))
        if "/".join(own[-shared:]).casefold() != "/".join(given[-shared:]).casefold():
            return None
        return shared, len(own) == shared, own[-shared:] == given[-shared:]

    fits = {name: score for name in names if (score := fit(name))}
    best = max(fits.values(), default=None)
    return [name for name, score in fits.items() if score == best]
