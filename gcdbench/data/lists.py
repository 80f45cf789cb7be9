"""A data set as a CSV or parquet list of files and labels, which may fix its own split."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from gcdbench.data.dataset import Contents, Dataset
from gcdbench.data.folders import is_image_name
from gcdbench.data.image_files import FileImages
from gcdbench.data.label_marks import OneSpelling, is_missing_mark, natural_order, settle_labels
from gcdbench.data.names import as_text
from gcdbench.data.spreadsheets import FILE_HEADINGS, LABEL_HEADINGS, read_columns
from gcdbench.errors import GcdbenchError, listing
from gcdbench.runtime.console import notice

T = TypeVar("T")
_OPTIONAL = (
    ("labelled", "labeled", "is_labelled", "is_labeled", "is labelled", "labelled?", "labeled?"),
    ("split", "subset", "set", "partition"),
)
_YES = ("1", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero")
_NO = ("0", "false", "f", "no", "n", "falsch", "faux", "falso")
_ANSWERS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_DECIMALS = re.compile(r"(?<=^[01])([.,]0*)?(e\+?0+)?$")
_SPLITS = (
    dict.fromkeys(("train", "training", "trainval"), "train")
    | dict.fromkeys(("test", "testing"), "test")
    | dict.fromkeys(("val", "valid", "validation", "dev"), "val")
)


class _Row(NamedTuple):
    place: str  # For messages.
    file: str
    label: str
    labelled: str | None = None  # None if there is no such column.
    split: str | None = None


def is_list(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".parquet") and not path.is_dir()


def load_list(path: Path, folder: Path | None = None) -> Dataset:
    """Files are found from `folder`, by default the list's own."""
    if folder and not folder.is_dir():
        raise GcdbenchError(f"--data must be the folder that {path} names its files from.")
    rows = _parquet_rows(path) if path.suffix.lower() == ".parquet" else _text_rows(path)
    by_split: dict[str, list[_Row]] = {"train": [], "test": [], "val": []}
    for row in _with_paths(rows, folder or path.parent):
        split = "train" if row.split is None else _meaning(row, row.split, "split", _SPLITS)
        by_split[split].append(row)
    training, held_out = by_split["train"], by_split["test"] or by_split["val"]
    if others := len(rows) - len(training):
        notice(f"Using only the training split of {path}, and not its other {others:,} images.")
    labels, names, images = _contents(training, path)
    if len(names) < 2:
        raise GcdbenchError(f"{path} needs training images of two classes, and has {len(names)}.")
    return Dataset(
        as_text(path.stem),
        labels,
        names,
        images,
        read_held_out=partial(_contents, held_out, path) if held_out else None,
        labelled=None if training[0].labelled is None else _labelled(training),
    )


def _text_rows(path: Path) -> list[_Row]:
    found = read_columns(
        path, FILE_HEADINGS, LABEL_HEADINGS, is_key=is_image_name, optional=_OPTIONAL
    )
    return [_Row(f"{path}, line {line}", *cells) for line, cells in found]


def _parquet_rows(path: Path) -> list[_Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:  # Arrow opens only names that are UTF-8.
            table = pq.ParquetFile(file).read()
        columns: list[Sequence[str | None]] = []
        present = {name.strip().lower(): name for name in table.column_names}
        for headings in (FILE_HEADINGS, LABEL_HEADINGS, *_OPTIONAL):
            if name := next((present[each] for each in headings if each in present), None):
                texts = table[name].cast(pa.string()).fill_null("").to_pylist()
                columns.append([text.strip() for text in texts])
            elif headings in _OPTIONAL:
                columns.append([None] * len(table))
            else:
                raise GcdbenchError(f"{path} needs the columns 'file' and 'label'.")
    except (pa.ArrowException, OSError) as error:
        raise GcdbenchError(f"{path} is not a parquet list of file names: {error}") from error
    numbered = enumerate(zip(*columns, strict=True), 1)
    return [_Row(f"{path}, row {number}", *cells) for number, cells in numbered]


def _with_paths(rows: Sequence[_Row], folder: Path) -> list[_Row]:
    """Windows writes its own separator, and macOS its own form of accents."""
    found, missing, first = [], [], dict[str, _Row]()
    for row in rows:
        texts = (row.file, row.file.replace("\\", "/"))
        forms = (*texts, *(normalize(form, texts[1]) for form in ("NFC", "NFD")))
        paths = (os.path.join(folder, os.path.expanduser(form)) for form in forms)
        if not (path := next(filter(os.path.isfile, paths), None)):
            missing.append(f"{row.place}: '{row.file}'")
        elif (earlier := first.setdefault(os.path.normpath(path), row)) is not row:
            raise GcdbenchError(f"{row.place}: '{row.file}' is listed already, at {earlier.place}.")
        else:
            found.append(row._replace(file=path))
    if missing:
        raise GcdbenchError(
            f"{len(missing):,} of {len(rows):,} listed files are not in {folder.absolute()}. "
            f"If they are in another folder, give it with --data.{listing(missing, 10)}"
        )
    return found


def _labelled(rows: Sequence[_Row]) -> NDArray[np.bool_]:
    """A blank means no only where the others are all ticks. Beside a 0, it is a gap."""
    said = [_meaning(row, row.labelled, "labelled", _ANSWERS) for row in rows if row.labelled]
    answers = _ANSWERS | ({"": False} if all(said) else {})
    return np.array([_meaning(row, row.labelled or "", "labelled", answers) for row in rows])


def _meaning(row: _Row, text: str, column: str, meanings: Mapping[str, T]) -> T:
    if (key := _DECIMALS.sub("", normalize("NFKC", text).casefold())) not in meanings:
        valid = "1 or 0, or true or false" if column == "labelled" else "train, val or test"
        raise GcdbenchError(f"{row.place}: {column} is '{text}', and must be {valid}.")
    return meanings[key]


def _contents(rows: Sequence[_Row], path: Path) -> Contents:
    spelt = OneSpelling(path)
    labels = [row.label if is_missing_mark(row.label) else spelt(row.label) for row in rows]
    places = {label: row.place for label, row in reversed([*zip(labels, rows, strict=True)])}
    classes = settle_labels(places)
    if marks := [label for label in labels if classes[label] is None]:
        raise GcdbenchError(
            f"{places[marks[0]]} has no class, only '{marks[0]}'. A benchmark needs the true class "
            "of every image. A `labelled` column says which of them methods may see."
        )
    names = sorted(set(filter(None, classes.values())), key=natural_order)
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    ids = np.array([numbers[classes[label]] for label in labels], np.int64)
    return ids, names, FileImages([row.file for row in rows], own_photos=True)
