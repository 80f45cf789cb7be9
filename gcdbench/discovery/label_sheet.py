"""A table of labels as columns of text, whatever its headings are."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gcdbench.data.folders import CAMERA_SUFFIXES
from gcdbench.data.spreadsheets import FILE_HEADINGS, first_rows, no_header, read_columns
from gcdbench.errors import GcdbenchError

ROWS_SEARCHED = 200  # For the header, which may stand below a title.
_FILE_NAME = re.compile(
    rf".({'|'.join(map(re.escape, CAMERA_SUFFIXES))})($|[?&]\S*$)", re.IGNORECASE
)


def plain(heading: str) -> str:
    """One spelling for `File name`, `file_name`, `FileName` and exiftool's `System:FileName`."""
    return re.sub(r"^[\w-]+:(?=\w)|[\W_]", "", heading).casefold()


def names_a_file(cell: str) -> bool:
    return _FILE_NAME.search(cell) is not None


FILE_COLUMNS = (
    *map(plain, FILE_HEADINGS),
    *("filepath", "sourcefile", "imagepath", "imagename", "imagefile", "imageid", "mediaid"),
)


@dataclass(frozen=True)
class Sheet:
    path: Path
    lines: list[int]
    columns: dict[str, list[str]]  # By heading, as it is written.
    repeated: list[str]  # Headings of several columns, which `columns` leaves out.

    @classmethod
    def read(cls, path: Path, file_column: str | None = None) -> "Sheet":
        if path.suffix.lower() in (".json", ".xml", ".xls", ".xlsx", ".ods"):
            raise GcdbenchError(f"{path} is not a CSV file. Export or save the labels as CSV.")
        header, key = _header(path, file_column)
        counts = Counter(heading.lower() for heading in header)
        others = [h for h in header if h and h != key and counts[h.lower()] == 1]
        repeated = [h for h in header if h and counts[h.lower()] > 1]
        rows = read_columns(path, *([h.lower()] for h in (key, *others)), is_key=names_a_file)
        columns = {h: [cells[at] for _, cells in rows] for at, h in enumerate((key, *others))}
        return cls(path, [line for line, _ in rows], columns, repeated)

    def find(self, *headings: str) -> list[str]:
        """Those of the headings that the table has, in their order and in its spelling."""
        wanted = dict.fromkeys(map(plain, headings))
        if twice := [heading for heading in self.repeated if plain(heading) in wanted]:
            raise GcdbenchError(f"{self.path} has two columns called '{twice[0]}'. Keep one.")
        return [heading for name in wanted for heading in self.columns if plain(heading) == name]

    def cells(self, heading: str) -> list[str]:
        """Empty ones if there is no such column."""
        found = self.find(heading)
        return self.columns[found[0]] if found else [""] * len(self.lines)

    def named(self, option: str | None) -> str | None:
        """The column that an option means."""
        if not option or option in self.columns:
            return option or None
        return next(iter(self.find(option)), None)


def quoted(headings: Iterable[str]) -> str:
    return ", ".join(f"'{heading}'" for heading in headings)


def _header(path: Path, file_column: str | None) -> tuple[list[str], str]:
    """The header, and the heading of a column of files."""
    wanted = [plain(file_column.rpartition("/")[2])] if file_column else []
    readings = first_rows(path, ROWS_SEARCHED)
    found = [header for rows in readings if (header := _above_a_file(rows))] or [
        (row, heading)
        for rows in readings
        for row in rows
        for heading in row
        if heading and plain(heading) in (*wanted, *FILE_COLUMNS) and sum(map(bool, row)) > 1
    ]
    if not found:
        raise no_header(path, "file", "label")
    # A wrong delimiter leaves fewer columns.
    return max(found, key=lambda each: sum(map(bool, each[0])))


def _above_a_file(rows: list[list[str]]) -> tuple[list[str], str] | None:
    """The fullest row above the first that names a file. Titles and notes have fewer cells."""
    for number, row in enumerate(rows):
        files = [at for at, cell in enumerate(row) if names_a_file(cell)]
        if files and len(row) > 1:
            above = [r for r in rows[:number] if len(r) > files[0] and r[files[0]]]
            known = [r for r in above if plain(r[files[0]]) in FILE_COLUMNS]
            header = max(known or above, key=lambda r: sum(map(bool, r)), default=[])
            return (header, header[files[0]]) if sum(map(bool, header)) > 1 else None
    return None
