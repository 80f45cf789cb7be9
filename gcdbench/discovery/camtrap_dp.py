"""Camtrap DP, which keeps its labels in observations.csv and its files in media.csv."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from datetime import UTC, datetime

from gcdbench.discovery.label_sheet import Sheet, names_a_file
from gcdbench.errors import GcdbenchError

_FILE_COLUMNS = ("filePath", "fileName")


def with_files(sheet: Sheet) -> Sheet:
    """Observations with a row for each of their files. Any other table is returned as it is."""
    if sheet.find("mediaID") and sheet.find("fileMediatype") and not sheet.find("scientificName"):
        beside = sheet.path.with_name("observations.csv")
        if sheet.path.name == "media.csv" and beside.is_file():
            return with_files(Sheet.read(beside))
    if not is_observations(sheet) or any(names_a_file(c[0]) for c in sheet.columns.values() if c):
        return sheet
    if not (path := sheet.path.with_name("media.csv")).is_file():
        raise GcdbenchError(f"{sheet.path} names no files. Put its package's media.csv beside it.")
    media = Sheet.read(path)
    pairs = _pairs(sheet, media)
    columns = {h: [cells[at] for at, _ in pairs] for h, cells in sheet.columns.items()}
    columns |= {h: [media.columns[h][at] for _, at in pairs] for h in media.find(*_FILE_COLUMNS)}
    return Sheet(sheet.path, [sheet.lines[at] for at, _ in pairs], columns, sheet.repeated)


def is_observations(sheet: Sheet) -> bool:
    return len(sheet.find("observationID", "mediaID")) == 2


def _pairs(observations: Sheet, media: Sheet) -> list[tuple[int, int]]:
    """The row of each observation, with that of each of its files."""
    row_of = {name: at for at, name in enumerate(media.cells("mediaID"))}
    pairs, events = [], []
    for at, name in enumerate(observations.cells("mediaID")):
        if name in row_of:
            pairs.append((at, row_of[name]))
        elif name in ("", "NA"):
            events.append(at)
        else:
            raise GcdbenchError(
                f"{observations.path}, line {observations.lines[at]}: "
                f"the mediaID '{name}' is not in {media.path}."
            )
    if events:
        # What was seen in the photo itself goes before what was seen during its event.
        seen = {file for _, file in pairs}
        pairs += [pair for pair in _during(events, observations, media) if pair[1] not in seen]
    return pairs


def _during(events: list[int], observations: Sheet, media: Sheet) -> list[tuple[int, int]]:
    taken, stamps = defaultdict(list), media.cells("timestamp")
    for at, camera in enumerate(media.cells("deploymentID")):
        taken[camera].append((_time(stamps, at, media), at))
    for files in taken.values():
        files.sort()
    cameras, starts, ends = map(observations.cells, ("deploymentID", "eventStart", "eventEnd"))
    pairs = []
    for at in events:
        files = taken[cameras[at]]
        first = bisect_left(files, _time(starts, at, observations), key=lambda file: file[0])
        last = bisect_right(files, _time(ends, at, observations), key=lambda file: file[0])
        pairs += [(at, file) for _, file in files[first:last]]
    return pairs


def _time(cells: list[str], at: int, sheet: Sheet) -> datetime:
    try:
        time = datetime.fromisoformat(cells[at])
    except ValueError as error:
        raise GcdbenchError(
            f"{sheet.path}, line {sheet.lines[at]}: '{cells[at]}' is not a time as Camtrap DP "
            "writes it, such as 2024-05-01T21:30:00Z."
        ) from error
    return time if time.tzinfo else time.replace(tzinfo=UTC)
