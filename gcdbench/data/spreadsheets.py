"""CSV files as spreadsheets save them, and as spreadsheets will read ours."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from gcdbench.errors import GcdbenchError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_columns(path: Path, *columns: Sequence[str]) -> list[tuple[int, list[str]]]:
    """The line number and the wanted cells of each row below the header, as text.

    Each of `columns` lists the headings it may have, the usual one first.
    """
    try:
        text = path.read_text("utf-8-sig")
        for delimiter in ",;\t|":
            if (rows := _below_header(path, text, delimiter, columns)) is not None:
                return rows
    except UnicodeError as error:
        raise GcdbenchError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise GcdbenchError(f"{path} is not a CSV file: {error}.") from error
    wanted = " and ".join(f"'{headings[0]}'" for headings in columns)
    raise GcdbenchError(f"{path} needs a header row with the columns {wanted}.")


def _below_header(
    path: Path, text: str, delimiter: str, columns: Sequence[Sequence[str]]
) -> list[tuple[int, list[str]]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        header = [cell.strip().lower() for cell in cells]
        names = [next((name for name in headings if name in header), "") for headings in columns]
        if all(names):
            break
    else:
        return None
    if repeated := [name for name in names if header.count(name) > 1]:
        raise GcdbenchError(f"{path} has two columns called '{repeated[0]}'. Keep one.")
    rows = []
    for cells in reader:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise GcdbenchError(
                f"{path}, line {reader.line_num}: more cells than headings. Put quotes around a "
                f"value that holds {delimiter!r}."
            )
        padded = [_unguarded(cell.strip()) for cell in cells] + [""] * len(header)
        if any(wanted := [padded[header.index(name)] for name in names]):
            rows.append((reader.line_num, wanted))
    return rows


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
