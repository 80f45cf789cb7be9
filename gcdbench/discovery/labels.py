"""A user's labels: tables of files and labels, or folders of example folders."""

from collections.abc import Sequence
from pathlib import Path

from gcdbench.data.class_folders import find_classes
from gcdbench.data.image_files import readable_photos
from gcdbench.data.label_marks import OneSpelling
from gcdbench.discovery.camtrap_dp import with_files
from gcdbench.discovery.corrections import Earlier
from gcdbench.discovery.label_columns import named_parts
from gcdbench.discovery.label_sheet import Sheet, quoted
from gcdbench.discovery.label_table import table_labels
from gcdbench.discovery.photos import Photos
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import notice

Labels = dict[int, tuple[str, str]]


def read_labels(
    sources: Sequence[Path],
    photos: Photos,
    file_column: str | None = None,
    label_column: str | None = None,
    earlier: Earlier = lambda table: None,
) -> Labels:
    """The path and the label of each labelled image, by its content key. A later source wins.

    A column's name holds for the tables that have it. `earlier` must answer for the very run that
    wrote a table: in a later run's groups, the table's corrections look like guesses.
    """
    for source in sources:
        if not source.exists():
            raise GcdbenchError(f"--labels: there is no file or folder {source}.")
    sheets = {s: with_files(Sheet.read(s, file_column)) for s in sources if not s.is_dir()}
    _check_named("--file-column", file_column, list(sheets.values()))
    _check_named("--label-column", label_column, list(sheets.values()))
    labelled: Labels = {}
    for source in sources:
        if source in sheets:
            rows = table_labels(sheets[source], photos, file_column, label_column, earlier)
        else:
            rows = _from_folders(source)
        own = _by_photo(source, rows)
        if changed := sum(labelled.get(key, row)[1] != row[1] for key, row in own.items()):
            notice(f"{source} changes {changed:,} of the labels given before it.")
        labelled |= own
    named = " with ".join(map(str, sources)) or "--labels"
    if not labelled:
        raise GcdbenchError(f"{named} labels no photo. Label a few photos of the classes you know.")
    spelt = OneSpelling(named)
    for label in dict.fromkeys(label for _, label in labelled.values()):
        spelt(label)
    return labelled


def _check_named(option: str, heading: str | None, sheets: list[Sheet]) -> None:
    if not heading or any(
        named_parts(sheet, heading) if option == "--file-column" else sheet.named(heading)
        for sheet in sheets
    ):
        return
    if not sheets:
        raise GcdbenchError(f"{option} is for a table, and --labels names only folders.")
    columns = dict.fromkeys(name for sheet in sheets for name in sheet.columns)
    raise GcdbenchError(f"{option}: there is no column '{heading}'. Choose from {quoted(columns)}.")


def _by_photo(source: Path, rows: list[tuple[int, str, str]]) -> Labels:
    spelt = OneSpelling(source)
    tidy = {raw: spelt(raw) for raw in dict.fromkeys(raw for _, _, raw in rows)}
    labelled: Labels = {}
    for key, path, raw in rows:
        if (first := labelled.setdefault(key, (path, tidy[raw])))[1] != tidy[raw]:
            copy = "" if first[0] == path else f", a copy of {first[0]},"
            raise GcdbenchError(
                f"{path}{copy} is labelled both '{first[1]}' and '{tidy[raw]}' in {source}. "
                "Keep one."
            )
    return labelled


def _from_folders(root: Path) -> list[tuple[int, str, str]]:
    labels = {path: name for name, paths in find_classes(root).items() for path in paths}
    examples = readable_photos(list(labels))[0]
    keys = examples.content_keys().tolist()
    return [(key, path, labels[path]) for key, path in zip(keys, examples.paths, strict=True)]
