"""Telling the files that we wrote from a user's, in a folder that both may use."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gcdbench.storage.files import PARTIAL_SUFFIX, fingerprint

OWN_SUFFIX = ".gcdbench"
_OWN_NAME = re.compile(rf"[0-9a-f]{{16}}(-\w+)?\{OWN_SUFFIX}")
_UNSIGNED_PIECE = re.compile(r"([0-9a-f]{16})-(\d{1,6})\.rows")
_CONTENTS = ".gcdbench-contents"


def own(folder: Path) -> None:
    """List every file of a folder that we have just filled, such as an unpacked archive."""
    stamps = {path.relative_to(folder).as_posix(): _stamp(path) for path in _files_below(folder)}
    (folder / _CONTENTS).write_text(json.dumps(stamps))


def own_files(kind_folder: Path) -> Iterator[Path]:
    """Those that bear our name, and those that `own` listed and nobody has changed since."""
    for entry in _entries(kind_folder):
        if not entry.is_dir() or entry.is_symlink():
            yield from filter(_is_ours, [entry])
        elif is_partial(entry):
            yield from _files_below(entry)
        elif (entry / _CONTENTS).is_file():
            yield from _listed(entry)
        else:
            yield from filter(_is_ours, _entries(entry))


def is_partial(path: Path) -> bool:
    return path.name.startswith(".") and path.name.endswith(PARTIAL_SUFFIX)


def remove(files: Sequence[Path], kind_folder: Path) -> None:
    """Delete files, and the folders below `kind_folder` that this leaves empty."""
    for path in files:
        path.unlink(missing_ok=True)
    parents = {
        parent for folder in {p.parent for p in files} for parent in (folder, *folder.parents)
    }
    for folder in sorted(parents - {kind_folder, *kind_folder.parents}, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _files_below(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]


def _listed(folder: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError, AttributeError):
        stamps = json.loads((folder / _CONTENTS).read_bytes())
        for path in _files_below(folder):
            if stamps.get(path.relative_to(folder).as_posix()) == _stamp(path):
                yield path
        yield folder / _CONTENTS


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    if name := _UNSIGNED_PIECE.fullmatch(path.name):  # Of 0.1: its name is the hash of its keys.
        with suppress(OSError), path.open("rb") as file:
            return fingerprint(file.read(8 + 8 * int(name[2]))[8:]) == name[1]
    return bool(_OWN_NAME.fullmatch(path.name)) or is_partial(path)
