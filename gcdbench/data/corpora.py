"""Caption corpora, read as streams so that their size does not matter."""

import json
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress, dropwhile, islice
from pathlib import Path
from statistics import mode
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from gcdbench.data.download import Archive, HubFiles
from gcdbench.data.folders import require
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.files import content_key, fingerprint

MOST_CHARACTERS = 2500  # More than CLIP's 77 tokens can span.
_ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
COCO = Archive(
    "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    37,
    "sha256:4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
    local_option="--captions",
)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Captions with white space tidied, and without blanks and exact duplicates."""

    name: str
    read: Callable[[], Iterator[str]]
    limit: int | None = None  # Keep only this many, evenly spaced.

    def __iter__(self) -> Iterator[str]:
        return compress(self._tidied(), self._survey[0])

    def __len__(self) -> int:
        return int(self._survey[0].sum())

    @property
    def download(self) -> "Download | None":
        """What reading it would still have to download."""
        entry = DOWNLOADS.get(self.name)
        return (
            entry
            if entry and self.read == entry.read and not entry.source.folder.is_dir()
            else None
        )

    @property
    def fingerprint(self) -> str:
        return self._survey[1]

    def _tidied(self) -> Iterator[str]:
        try:
            for text in self.read():
                if words := normalize("NFC", text).split():
                    yield " ".join(words)[:MOST_CHARACTERS]
        except UnicodeError as error:
            raise GcdbenchError(f"{self.name} is not UTF-8 text. Save it as UTF-8.") from error

    @cached_property
    def _survey(self) -> tuple[NDArray[np.bool_], str]:
        """Which captions are kept, and their fingerprint. Holds keys, never the text."""
        keys = np.asarray(
            array("Q", (content_key(t.encode(errors="replace")) for t in self._tidied()))
        )
        first = np.sort(np.unique(keys, return_index=True)[1])
        if self.limit and self.limit < len(first):
            first = first[np.arange(self.limit) * len(first) // self.limit]
        kept = np.zeros(len(keys), bool)
        kept[first] = True
        return kept, fingerprint(keys[kept].astype("<u8").tobytes())


def open_corpus(name: str, limit: int | None = None) -> Corpus:
    """A corpus by name, or text, COCO JSON, a Conceptual Captions TSV or FILE.parquet:COLUMN.

    Nothing is read or downloaded until the corpus is used.
    """
    if name in NAMED:
        return Corpus(name, NAMED[name], limit)
    stem, marker, column = name.rpartition(".parquet:")
    path = Path(f"{stem}.parquet" if marker else name).expanduser()
    if not path.is_file():
        if len(path.parts) > 1 or path.suffix:
            raise GcdbenchError(f"--captions: there is no file {path}.")
        raise unknown("caption corpus", name, NAMED)
    readers: dict[str, Callable[[Path], Iterator[str]]] = {
        "": _read_lines,
        ".txt": _read_lines,
        ".json": _read_coco,
        ".tsv": _read_conceptual,
        ".parquet": partial(_read_parquet, column=column if marker else "caption"),
    }
    if path.suffix.lower() not in readers:
        raise GcdbenchError(f"--captions takes a .txt, .json, .tsv or .parquet file, not {path}.")
    label = f"{path.name}:{column}" if marker else path.name
    return Corpus(label, partial(readers[path.suffix.lower()], path), limit)


def _read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as lines:
        yield from lines


def _read_coco(path: Path) -> Iterator[str]:
    """COCO's own annotation files, or Karpathy's dataset_coco.json."""
    try:
        document = json.loads(path.read_bytes())
        if "annotations" in document:
            yield from (note["caption"].strip() for note in document["annotations"])
        else:
            yield from (s["raw"].strip() for i in document["images"] for s in i["sentences"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GcdbenchError(f"{path} is not a COCO caption file: {error!r}.") from error


def _read_conceptual(path: Path) -> Iterator[str]:
    """CC3M has the caption first and CC12M the address. The first rows decide which this is."""

    def is_address(field: str) -> bool:
        return _ADDRESS.fullmatch(field.strip(' "')) is not None

    def rows() -> Iterator[list[str]]:
        split = (line.rstrip("\n").split("\t") for line in _read_lines(path))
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


def _read_parquet(path: Path, column: str) -> Iterator[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        texts = [
            f.name for f in file.schema_arrow if "string" in str(f.type) and not f.type.num_fields
        ]
        if column not in texts:
            raise GcdbenchError(f"{unknown('text column', column, texts)} Write {path}:COLUMN.")
        for batch in file.iter_batches(columns=[column]):
            yield from filter(None, batch[0].to_pylist())
    except pa.ArrowException as error:
        raise GcdbenchError(f"{path} is not a parquet file: {error}") from error


def _read_wordnet() -> Iterator[str]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-22k")
    return (info.index_to_description(at, detailed=True) for at in range(info.num_classes()))


@dataclass(frozen=True)
class Download:
    source: Archive | HubFiles
    captions: int  # Roughly, for the plan.

    def read(self) -> Iterator[str]:
        folder = self.source.obtain()
        if isinstance(self.source, Archive):
            yield from _read_coco(require(folder, "dataset_coco.json"))
        else:
            for path in sorted(folder.glob(self.source.pattern)):
                yield from _read_parquet(path, "caption")


_GOOGLE = "google-research-datasets"
DOWNLOADS = {
    "coco": Download(COCO, 600_000),
    "cc3m": Download(
        HubFiles(f"{_GOOGLE}/conceptual_captions", "unlabeled/train*.parquet", 400), 3_300_000
    ),
    "cc12m": Download(
        HubFiles(f"{_GOOGLE}/conceptual_12m", "*/train/*.parquet", 2000, "refs/convert/parquet"),
        12_400_000,
    ),
}
NAMED = {"wordnet": _read_wordnet} | {name: entry.read for name, entry in DOWNLOADS.items()}
