"""Readers for the file formats that captions come in. Each yields them one by one."""

import json
import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from statistics import mode

from gcdbench.errors import GcdbenchError, unknown

_ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as lines:
        yield from lines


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

    def is_address(field: str) -> bool:
        return _ADDRESS.fullmatch(field.strip(' "')) is not None

    def rows() -> Iterator[list[str]]:
        split = (line.rstrip("\n").split("\t") for line in read_lines(path))
        return dropwhile(lambda fields: not any(map(is_address, fields)), split)  # Any header.

    sample = [fields for fields in islice(rows(), 1000) if len(fields) > 1]
    if not sample:
        raise GcdbenchError(
            f"{path} has no column of addresses beside its captions, as Conceptual Captions does. "
            "Separate the columns by tabs, or save the captions alone as a .txt file."
        )
    width = mode(map(len, sample))
    columns = zip(*(fields for fields in sample if len(fields) == width), strict=True)
    words = [sum(len(f.split()) for f in column if not is_address(f)) for column in columns]
    at = words.index(max(words))
    for fields in rows():
        caption = " ".join(fields[at : at + 1 + max(len(fields) - width, 0)])  # It may hold tabs.
        # The official files quote nothing, but a spreadsheet that saves them does.
        yield caption[1:-1].replace('""', '"') if _QUOTED.fullmatch(caption) else caption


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
