"""Caption corpora, read as streams so that their size does not matter."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from gcdbench.data.caption_files import (
    read_coco,
    read_conceptual,
    read_lines,
    read_one_column,
    read_parquet,
)
from gcdbench.data.download import Archive, HubFiles, stored
from gcdbench.data.folders import absent, require
from gcdbench.data.names import as_text
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.storage.files import content_key, fingerprint

MOST_CHARACTERS = 2500  # More than CLIP's 77 tokens can span.
COCO = Archive(
    "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    37,
    "sha256:4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
    local_option="--captions",
)


Rewrite = Callable[[str], str]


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
        return entry if entry and self.read == entry.read and not entry.is_stored else None

    @property
    def fingerprint(self) -> str:
        return self._survey[1]

    def rewritten(self, rewrite: Rewrite | None) -> "Corpus":
        """What a function makes of each caption. It drops one by returning a blank."""
        if rewrite is None:
            return self
        name = f"{self.name} ({getattr(rewrite, '__name__', 'rewritten')})"
        return Corpus(name, lambda: map(rewrite, self))

    def _tidied(self) -> Iterator[str]:
        try:
            for text in self.read():
                if words := normalize("NFC", text).split():
                    # JSON can hold half of an emoji, which no later file could.
                    yield " ".join(words)[:MOST_CHARACTERS].encode(errors="replace").decode()
        except UnicodeError as error:
            raise GcdbenchError(f"{self.name} is not UTF-8 text. Save it as UTF-8.") from error

    @cached_property
    def _survey(self) -> tuple[NDArray[np.bool_], str]:
        """Which captions are kept, and their fingerprint. Holds keys, never the text."""
        keys = np.asarray(array("Q", (content_key(t.encode()) for t in self._tidied())))
        first = np.sort(np.unique(keys, return_index=True)[1])
        if self.limit and self.limit < len(first):
            first = first[np.arange(self.limit) * len(first) // self.limit]
        kept = np.zeros(len(keys), bool)
        kept[first] = True
        return kept, fingerprint(keys[kept].astype("<u8").tobytes())


def open_corpus(name: str, limit: int | None = None, option: str = "--captions") -> Corpus:
    """A corpus by name, or text, CSV, COCO JSON, a Conceptual Captions TSV or FILE.parquet:COLUMN.

    Nothing is read or downloaded until the corpus is used.
    """
    if name in NAMED:
        return Corpus(name, NAMED[name], limit)
    stem, marker, column = name.rpartition(".parquet:")
    path = Path(f"{stem}.parquet" if marker else name).expanduser()
    if not path.is_file():
        if len(path.parts) > 1 or path.suffix:
            raise GcdbenchError(f"{option}: there is no file {path}.")
        raise unknown("caption corpus", name, NAMED)
    readers: dict[str, Callable[[Path], Iterator[str]]] = {
        "": read_lines,
        ".txt": read_lines,
        ".csv": read_one_column,
        ".json": read_coco,
        ".tsv": read_conceptual,
        ".parquet": partial(read_parquet, column=column if marker else "caption"),
    }
    if path.suffix.lower() not in readers:
        raise GcdbenchError(f"{option} takes .txt, .csv, .json, .tsv or .parquet, not {path}.")
    label = f"{path.name}:{column}" if marker else path.name
    return Corpus(as_text(label), partial(readers[path.suffix.lower()], path), limit)


def _read_wordnet() -> Iterator[str]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-22k")
    return (info.index_to_description(at, detailed=True) for at in range(info.num_classes()))


@dataclass(frozen=True)
class Download:
    source: Archive | HubFiles
    captions: int  # Roughly, for the plan.

    @property
    def is_stored(self) -> bool:
        return any(stored(self.source.folder, self._files))

    def read(self) -> Iterator[str]:
        for path in self.source.obtain(self._files):
            is_coco = isinstance(self.source, Archive)
            yield from read_coco(path) if is_coco else read_parquet(path, "caption")

    def _files(self, folder: Path) -> list[Path]:
        if isinstance(self.source, Archive):
            return [require(folder, "dataset_coco.json")]
        if found := sorted(folder.glob(self.source.pattern)):
            return found
        raise absent(folder, self.source.pattern)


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
