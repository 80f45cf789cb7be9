"""CSV files as spreadsheets save them, and as spreadsheets will read ours."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from gcdbench.errors import GcdbenchError

FILE_HEADINGS = ("file", "filename", "file name", "file_name", "path", "image", "photo")
LABEL_HEADINGS = ("label", "class", "category", "species")
_DELIMITERS = ",;\t|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_columns(
    path: Path,
    *columns: Sequence[str],
    is_key: Callable[[str], object],
    optional: Sequence[Sequence[str]] = (),
) -> list[tuple[int, list[Any]]]:
    """The line number and the wanted cells of each row below the header, as text.

    Each of `columns` lists the headings it may have, the usual one first. `is_key` knows a
    cell of the first of them, which tells a row within stray quotes from a note of several lines.
    The cells of `optional` columns follow, as None where the file has no such column.
    """
    lines = _lines(path)
    for delimiter in _DELIMITERS:
        if (rows := _below_header(path, lines, delimiter, columns, optional, is_key)) is not None:
            return rows
    raise no_header(path, *(headings[0] for headings in columns))


def first_rows(path: Path, count: int) -> list[list[list[str]]]:
    """The cells of the first rows under each delimiter, for a caller that looks for its header."""
    lines = _lines(path)
    readings = []
    for delimiter in _DELIMITERS:
        rows: list[list[str]] = []
        # With the wrong delimiter, a sound file may seem to have a quote that never closes.
        with suppress(GcdbenchError):
            for _, cells in islice(_records(path, lines, delimiter), count):
                rows.append([cell.strip() for cell in cells])
        readings.append(rows)
    return readings


def no_header(path: Path, *headings: str) -> GcdbenchError:
    """The error for a table without its header, which a stray quote may have taken in."""
    lines = _lines(path)
    for span, _ in _records(path, lines, ","):
        if len(span) > 1 and span.stop > len(lines) + 1:
            return _open_quote(path, span.start, "never closes")
    wanted = " and ".join(f"'{heading}'" for heading in headings)
    return GcdbenchError(f"{path} needs a header row with the columns {wanted}.")


def _lines(path: Path) -> list[str]:
    try:
        return io.StringIO(path.read_text("utf-8-sig")).readlines()
    except UnicodeError as error:
        raise GcdbenchError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def _below_header(
    path: Path,
    lines: list[str],
    delimiter: str,
    columns: Sequence[Sequence[str]],
    optional: Sequence[Sequence[str]],
    is_key: Callable[[str], object],
) -> list[tuple[int, list[Any]]] | None:
    records = _records(path, lines, delimiter)
    for span, cells in records:
        header, header_span = [cell.strip().lower() for cell in cells], span
        names = [
            next((name for name in headings if name in header), "")
            for headings in (*columns, *optional)
        ]
        if all(names[: len(columns)]):
            break
    else:
        return None
    if repeated := [name for name in names if name and header.count(name) > 1]:
        raise GcdbenchError(f"{path} has two columns called '{repeated[0]}'. Keep one.")
    positions = [header.index(name) if name else -1 for name in names]

    def check_quotes(span: range, own_key: str) -> None:
        if span.stop > len(lines) + 1:
            raise _open_quote(path, span.start, "never closes")
        keys = [_unquoted_cell(lines[line - 1], delimiter, positions[0]) for line in span]
        if list(filter(is_key, keys)) not in ([], [own_key]):
            raise _open_quote(path, span.start, f"runs on to line {span[-1]}")

    if len(header_span) > 1:
        check_quotes(header_span, "")
    rows = []
    for span, cells in records:
        padded = [_unguarded(cell.strip()) for cell in cells] + [""] * len(header)
        wanted: list[Any] = [padded[at] if at >= 0 else None for at in positions]
        if len(span) > 1:
            check_quotes(span, wanted[0])
        if any(padded[len(header) :]):
            raise GcdbenchError(
                f"{path}, line {span.start}: more cells than headings. Put quotes around a "
                f"value that holds {delimiter!r}."
            )
        if any(wanted):
            rows.append((span.start, wanted))
    return rows


def _records(path: Path, lines: list[str], delimiter: str) -> Iterator[tuple[range, list[str]]]:
    """The line numbers and cells of each record. An open quote takes in a line past the last."""
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            yield range(start, reader.line_num + 1), cells
            start = reader.line_num + 1
    except csv.Error as error:
        if reader.line_num > start:  # The cell has outgrown the reader's limit.
            raise _open_quote(path, start, "never closes") from error
        raise GcdbenchError(f"{path}, line {start}: this is not a CSV file: {error}.") from error


def _unquoted_cell(line: str, delimiter: str, position: int) -> str:
    cells = line.replace('"', "").split(delimiter)
    return _unguarded(cells[position].strip()) if len(cells) > max(position, 1) else ""


def _open_quote(path: Path, line: int, fault: str) -> GcdbenchError:
    return GcdbenchError(
        f'{path}, line {line}: a quote (") opens and {fault}, which would hide the rows that '
        "follow. Remove it, or close it on its own line."
    )


def _unguarded(cell: str) -> str:
    """Without the apostrophe that `to_csv` adds."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [f"'{c}" if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in row]
        for row in (header, *rows)
    )
    return output.getvalue()
