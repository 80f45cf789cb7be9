"""The labels in one table, each with its photo."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gcdbench.data.folders import RAW_SUFFIXES, VIDEO_SUFFIXES
from gcdbench.data.label_marks import settle_labels
from gcdbench.discovery.camtrap_dp import is_observations
from gcdbench.discovery.corrections import Earlier, Origin, origins
from gcdbench.discovery.label_cells import classes_by_cell
from gcdbench.discovery.label_columns import KEYWORDS, label_heading
from gcdbench.discovery.label_places import Places
from gcdbench.discovery.label_sheet import Sheet, plain
from gcdbench.discovery.name_index import Match
from gcdbench.discovery.photos import Photos
from gcdbench.errors import GcdbenchError, listing
from gcdbench.runtime.console import notice

MOST_LISTED = 5
_HINT = "--file-column names another column, or several as in Station/File."


class _Row(NamedTuple):
    line: int
    place: str
    match: Match
    classes: list[str]
    origin: Origin


def table_labels(
    sheet: Sheet,
    photos: Photos,
    file_column: str | None,
    label_column: str | None,
    earlier: Earlier,
) -> list[tuple[int, str, str]]:
    """The content key, the path and the label for each row that gives one."""
    heading, places = label_heading(sheet, label_column), Places(photos)
    file_heading, cells, matches = places.match(sheet, file_column)
    if file_heading == heading:
        raise GcdbenchError(f"{sheet.path}: '{heading}' cannot hold both the files and the labels.")
    if (file_heading.lower(), heading.lower()) not in (("file", "label"), ("file", "group")):
        notice(f"{sheet.path}: the files are in '{file_heading}', and the labels in '{heading}'.")
    keys = dict(zip(photos.names, photos.images.content_keys().tolist(), strict=True))
    labels = sheet.columns[heading]
    if plain(heading) == "group":
        own_keys = [keys.get(m.names[0]) if len(m.names) == 1 else None for m in matches]
        given = list(zip(own_keys, labels, sheet.cells("kind"), strict=True))
        sources, classes = origins(sheet.path, given, earlier), [[label] for label in labels]
    else:
        by_cell = classes_by_cell(labels, keywords=plain(heading) in KEYWORDS)
        sources, classes = [Origin.USER] * len(labels), [by_cell[label] for label in labels]
    rows = list(map(_Row, sheet.lines, cells, matches, classes, sources))
    rows = _settled(sheet, [row for row in rows if row.origin is not Origin.GUESS])
    rows = _with_a_photo(sheet, rows, photos, keys, file_heading)
    if moved := next((row for row in rows if places.is_elsewhere(row.match)), None):
        notice(
            f"{sheet.path} has its photos in a folder of another name. Taking '{moved.place}' "
            f"to mean {photos.root / moved.match.names[0]}, and so on."
        )
    paths = dict(zip(photos.names, photos.images.paths, strict=True))
    return [(keys[name], paths[name], label) for name, label in _one_each(sheet, rows, keys)]


def _settled(sheet: Sheet, rows: list[_Row]) -> list[_Row]:
    """The rows that give a class, without the marks for none."""
    lines: dict[str, int] = {}
    for row in rows:
        for label in row.classes:
            lines.setdefault(label, row.line)
    where = {label: f"{sheet.path}, line {line}" for label, line in lines.items()}
    meant = settle_labels(where)
    for mark, count in Counter(y for row in rows for y in row.classes if not meant[y]).items():
        notice(f"{where[mark]}: taking '{mark}' to mean no label, in {count:,} rows.")
    return [
        _Row(line, place, match, names, origin)
        for line, place, match, classes, origin in rows
        if (names := [name for label in classes if (name := meant[label])])
    ]


def _with_a_photo(
    sheet: Sheet, rows: list[_Row], photos: Photos, keys: dict[str, int], file_heading: str
) -> list[_Row]:
    kept, faults, left_out = [], [], defaultdict(list)
    for row in rows:
        found, said = row.match.names, f"line {row.line}: '{row.place}'"
        if len(found) > 1:
            faults.append(f"{said} could be {found[0]} or {found[1]}")
        elif found and found[0] in keys:
            kept.append(row)
        elif found:
            left_out["cannot be read"].append(said)
        elif row.place.lower().endswith((*RAW_SUFFIXES, *VIDEO_SUFFIXES)):
            left_out["are RAW or video"].append(said)
        elif row.origin is Origin.UNSURE:  # People delete photos after a run.
            left_out[f"are not in {photos.root}"].append(said)
        elif row.match.above:
            faults.append(f"{said} is not in {photos.root}, or cannot be told from a namesake")
        else:
            faults.append(f"{said} is not in {photos.root}")
    if faults:
        hint = "" if len(sheet.columns) == 2 else f"\nThe paths are from '{file_heading}'. {_HINT}"
        raise GcdbenchError(
            f"{sheet.path} must name each photo by its path within the folder:"
            f"{listing(faults)}{hint}"
        )
    for cause, lines in left_out.items():
        notice(
            f"{sheet.path}: leaving out {len(lines):,} labels of files that {cause}:"
            f"{listing(lines, MOST_LISTED)}"
        )
    return kept


def _one_each(sheet: Sheet, rows: list[_Row], keys: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Names and labels. Rows that still disagree are all given, for the caller to refuse."""
    by_photo = defaultdict(list)
    for row in rows:
        by_photo[keys[row.match.names[0]]].append(row)
    mixed, row_for_each_species = [], is_observations(sheet)
    for own in by_photo.values():
        if len(own) > 1:
            firmest = max(map(_firmness, own))
            own = [row for row in own if _firmness(row) == firmest]
        classes = list(dict.fromkeys(label for row in own for label in row.classes))
        if len(classes) > 1 and (row_for_each_species or any(len(r.classes) > 1 for r in own)):
            mixed.append(f"line {own[0].line}: {own[0].match.names[0]} has {' and '.join(classes)}")
        else:
            yield from ((row.match.names[0], row.classes[0]) for row in own)
    if mixed:
        notice(
            f"{sheet.path}: leaving {len(mixed):,} photos without a label, because each has "
            f"several. Keep one for each:{listing(mixed, MOST_LISTED)}"
        )


def _firmness(row: _Row) -> tuple[int, bool]:
    """A correction goes before the untouched row of a copy, and a JPEG's row before its RAW's."""
    return row.origin.value, not row.match.by_stem
