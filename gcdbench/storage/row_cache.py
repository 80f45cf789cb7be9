"""A disk cache of equal-sized array rows, each named by a 64-bit key of its content."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gcdbench.runtime.console import progress
from gcdbench.storage import cache
from gcdbench.storage.files import atomic_write, fingerprint
from gcdbench.storage.ownership import OWN_SUFFIX

Keys = NDArray[np.uint64]
Positions = NDArray[np.int64]


@dataclass(eq=False)
class _Piece:
    path: Path
    keys: Keys
    checksums: NDArray[np.uint32]
    checked: set[int] = field(default_factory=set)  # The rows found sound since `changed`.
    changed: int = 0


class RowCache:
    """Fills in pieces that are written whole, so a killed or concurrent run cannot spoil it.

    A piece is one file: the keys, each row's checksum, then the rows. Its name is a hash of all
    before the rows. Rows that are damaged, or do not fit the disk budget, are computed again.
    """

    def __init__(
        self, kind: str, identity: object, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self._kind, self._shape, self._dtype = kind, shape, np.dtype(dtype)
        self._row_bytes = int(np.prod(shape)) * self._dtype.itemsize
        self.folder = cache.claim(kind, fingerprint(identity, shape, self._dtype.str))
        self._seen: set[Path] = set()
        self._places: dict[int, tuple[_Piece, int]] = {}

    def missing(self, keys: Keys) -> Keys:
        self._index_new_pieces()
        return keys[[key not in self._places for key in keys.tolist()]]

    def fetch(
        self,
        keys: Keys,
        compute: Callable[[Positions], NDArray[Any]],
        *,
        piece_rows: int,
        description: str,
        store: bool = True,
    ) -> NDArray[Any]:
        """The row of every key. `compute` gets the positions in `keys` of those not cached."""
        rows = np.empty((len(keys), *self._shape), self._dtype)
        missing = self._read(keys, rows)
        if len(missing) and self._index_new_pieces():
            missing = self._read(keys, rows)
        if not len(missing):
            return rows
        _, first, copies = np.unique(keys[missing], return_index=True, return_inverse=True)
        distinct = missing[np.sort(first)]
        with progress(description, len(distinct)) as advance:
            for start in range(0, len(distinct), piece_rows):
                positions = distinct[start : start + piece_rows]
                rows[positions] = computed = compute(positions)
                if store:
                    self._write(keys[positions], computed)
                advance(len(positions))
        rows[missing] = rows[missing[first][copies]]
        return rows

    def _read(self, keys: Keys, rows: NDArray[Any]) -> Positions:
        """Copy what is cached and sound into `rows`, and return the positions still missing."""
        wanted: dict[_Piece, list[tuple[int, int]]] = defaultdict(list)
        for position, key in enumerate(keys.tolist()):
            if place := self._places.get(key):
                wanted[place[0]].append((position, place[1]))
        missing = np.ones(len(keys), bool)
        for piece, pairs in wanted.items():
            if self._read_piece(piece, pairs, rows):
                missing[[position for position, _ in pairs]] = False
            else:
                self._discard(piece)
        return np.flatnonzero(missing)

    def _read_piece(self, piece: _Piece, pairs: list[tuple[int, int]], rows: NDArray[Any]) -> bool:
        """Plain reads, not a memory map, keep a large cache out of the process's memory."""
        with suppress(OSError), piece.path.open("rb", buffering=0) as file:
            if (changed := os.fstat(file.fileno()).st_ctime_ns) != piece.changed:
                piece.changed, piece.checked = changed, set()
            for position, row in pairs:
                file.seek(_header_bytes(len(piece.keys)) + row * self._row_bytes)
                if file.readinto(rows[position].data) != self._row_bytes:
                    return False
                if row not in piece.checked:  # A view bank reads each row hundreds of times.
                    if zlib.crc32(rows[position].data) != piece.checksums[row]:
                        return False
                    piece.checked.add(row)
            return True
        return False

    def _write(self, keys: Keys, rows: NDArray[Any]) -> None:
        with suppress(OSError):  # A full or read-only disk only costs recomputation.
            if cache.reserve(self._kind, self._piece_bytes(len(keys))):
                rows = np.ascontiguousarray(rows, self._dtype)
                checksums = np.array([zlib.crc32(row.data) for row in rows], np.uint32)
                header = keys.tobytes() + checksums.tobytes()
                with atomic_write(path := self._path(header, len(keys))) as file:
                    file.write(header)
                    file.write(rows.data)
                self._remember(path, header, len(keys))

    def _index_new_pieces(self) -> bool:
        """Whether there were any. Another split or process may add them at any time."""
        before = len(self._seen)
        for path in sorted(set(self.folder.glob(f"*-*{OWN_SUFFIX}")) - self._seen):
            with suppress(OSError, ValueError), path.open("rb") as file:
                count = int(path.stem.rpartition("-")[2])
                if path.stat().st_size == self._piece_bytes(count):
                    header = file.read(_header_bytes(count))
                    if path == self._path(header, count):
                        self._remember(path, header, count)
        return len(self._seen) > before

    def _remember(self, path: Path, header: bytes, count: int) -> None:
        piece = _Piece(
            path,
            np.frombuffer(header, np.uint64, count),
            np.frombuffer(header, np.uint32, count, 8 * count),
        )
        self._seen.add(path)
        self._places.update((key, (piece, row)) for row, key in enumerate(piece.keys.tolist()))

    def _discard(self, piece: _Piece) -> None:
        for key in piece.keys.tolist():
            self._places.pop(key, None)
        with suppress(OSError):
            piece.path.unlink()

    def _path(self, header: bytes, count: int) -> Path:
        return self.folder / f"{fingerprint(self.folder.name, header)}-{count}{OWN_SUFFIX}"

    def _piece_bytes(self, count: int) -> int:
        return _header_bytes(count) + count * self._row_bytes


def _header_bytes(count: int) -> int:
    return 12 * count
