"""Readers for the file formats that captions come in. Each yields them one by one."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from statistics import mode

from gcdbench.errors import GcdbenchError, unknown

MOST_LINES = 20  # Of one quoted caption.
_ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as lines:
        yield from lines


def read_one_column(path: Path) -> Iterator[str]:
    """A CSV file without a header, such as TextGCD's lexicons."""
    with path.open(encoding="utf-8-sig", newline="") as lines:
        try:
            for number, row in enumerate(csv.reader(lines, strict=True), 1):
                if any(map(str.strip, row[1:])):
                    raise GcdbenchError(
                        f"Row {number} of {path} has several columns. Keep only the captions."
                    )
                yield from row[:1]
        except csv.Error as error:
            raise GcdbenchError(f"{path} is not a CSV file: {error}.") from error


def read_coco(path: Path) -> Iterator[str]:
    """COCO's own annotation files, or Karpathy's dataset_coco.json."""
    try:
        document = json.loads(path.read_bytes())
        if "annotations" in document:
            yield from (note["caption"].strip() for note in document["annotations"])
        else:
            yield from (s["raw"].strip() for i in document["images"] for s in i["sentences"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GcdbenchError(f"{path} is not a COCO caption file: {error!r}.") from error


def read_conceptual(path: Path) -> Iterator[str]:
    """CC3M has the caption first and CC12M the address. The first rows decide which this is."""

    def rows() -> Iterator[list[str]]:
        lines = _whole_rows(line.rstrip("\n") for line in read_lines(path))
        split = (line.split("\t") for line in lines)
        return dropwhile(lambda fields: not any(map(_is_address, fields)), split)  # Any header.

    sample = [fields for fields in islice(rows(), 1000) if len(fields) > 1]
    if not sample:
        raise GcdbenchError(
            f"{path} has no column of addresses beside its captions, as Conceptual Captions does. "
            "Separate the columns by tabs, or save the captions alone as a .txt file."
        )
    width = mode(map(len, sample))
    columns = zip(*(fields for fields in sample if len(fields) == width), strict=True)
    words = [sum(len(f.split()) for f in column if not _is_address(f)) for column in columns]
    at = words.index(max(words))
    for fields in rows():
        caption = " ".join(fields[at : at + 1 + max(len(fields) - width, 0)])  # It may hold tabs.
        # The official files quote nothing, but a spreadsheet that saves them does.
        yield caption[1:-1].replace('""', '"') if _QUOTED.fullmatch(caption) else caption


def _whole_rows(lines: Iterator[str]) -> Iterator[str]:
    """Join the lines of a caption that a spreadsheet has quoted because it has a line break.

    A row has one address, so a stray quote never takes in the next row.
    """
    pending: list[str] = []
    for line in lines:
        if pending:
            fields = (joined := " ".join([*pending, line])).split("\t")
            if sum(map(_is_address, fields)) <= 1 and len(pending) < MOST_LINES:
                if not _ends_open(joined) and _QUOTED.fullmatch(fields[pending[0].count("\t")]):
                    pending = []
                    yield joined
                else:
                    pending.append(line)
                continue
            yield from pending
        pending = [line] if _ends_open(line) else []
        if not pending:
            yield line
    yield from pending


def _ends_open(line: str) -> bool:
    last = line.rpartition("\t")[2]
    return last.startswith('"') and last.count('"') % 2 == 1


def _is_address(field: str) -> bool:
    return _ADDRESS.fullmatch(field.strip(' "')) is not None


def read_parquet(path: Path, column: str) -> Iterator[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as opened:  # Arrow opens only names that are UTF-8.
            file = pq.ParquetFile(opened)
            fields = file.schema_arrow
            texts = [f.name for f in fields if "string" in str(f.type) and not f.type.num_fields]
            if column not in texts:
                raise GcdbenchError(f"{unknown('text column', column, texts)} Write {path}:COLUMN.")
            for batch in file.iter_batches(columns=[column]):
                yield from filter(None, batch[0].to_pylist())
    except pa.ArrowException as error:
        raise GcdbenchError(f"{path} is not a parquet file: {error}") from error
