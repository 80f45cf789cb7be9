"""Atomic writes and content digests."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gcdbench.errors import GcdbenchError

PARTIAL_SUFFIX = ".gcdbench-partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename, so that a reader sees the whole file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """Write to a place that the user named. Only a plain file is replaced whole. A link, a pipe or
    a device is written through, since a rename would put a new file in its place."""
    exists = os.path.lexists(path)
    is_plain = not path.is_symlink() and path.is_file() and path.stat().st_nlink == 1
    if exists and not (is_plain and all(os.access(p, os.W_OK) for p in (path, path.parent))):
        path.write_bytes(content)
        return
    with atomic_write(path) as file:
        file.write(content)
        if exists:
            shutil.copymode(path, file.name)


def check_writable(folder: Path, option: str) -> None:
    """Find out now, not after hours of work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise GcdbenchError(
            f"Cannot write to {folder} ({error.strerror}). Give another {option}."
        ) from error


def content_key(content: bytes) -> int:
    """A 64-bit name for some bytes."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def fingerprint(*parts: object) -> str:
    """Sixteen hex digits that name a mix of bytes and JSON values."""
    named = [content_key(part) if isinstance(part, bytes) else part for part in parts]
    return f"{content_key(json.dumps(named, sort_keys=True).encode()):016x}"
