"""Finding the photo that a path or an address in a table means."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from gcdbench.data.folders import PHOTO_SUFFIXES, RAW_SUFFIXES, VIDEO_SUFFIXES
from gcdbench.data.names import as_text

Parts = tuple[str, ...]

_LOCAL_FILE = re.compile(
    r"/(?:local-files|uploaded)/?\?(?:.*&)?(?:d|filepath)=(.*)"
)  # Label Studio's.
_ADDRESS = re.compile(r"file:(.*)|[a-z][a-z0-9+.-]+://([^?#]*).*", re.IGNORECASE)
_UPLOAD = re.compile(
    r"(?:^|[/\\])upload[/\\](?:\d+[/\\])?[0-9a-f]{8}(?:-[0-9a-f-]{27})?-([^/\\]+)$"
)


class Match(NamedTuple):
    names: list[str]
    above: Parts = ()  # What the path has before the name.
    by_stem: bool = False  # The path is of a RAW file, or has no suffix.


class NameIndex:
    """Photos by their whole name and by each ending of it, so that no look-up is a search."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name: _parts(name) for name in names}
        self._files = _Paths(self._names)

    def closest(self, place: str) -> Match:
        """The names that best fit a place, which may start higher or lower than their folder."""
        paths = _readings(place)
        # Uploading drops the folders, so only the name with its prefix can be a path.
        uploads = [upload[1] for path in paths if (upload := _UPLOAD.search(path))]
        for path in paths:
            if (match := self._files.closest(_parts(path))).names:
                return match
        for name in uploads:
            if found := self._uploads.get((_as_uploaded(name),)):
                return Match(found)
        for path in paths:
            if path and not path.lower().endswith((*PHOTO_SUFFIXES, *VIDEO_SUFFIXES)):
                stem = path.rpartition(".")[0] if path.lower().endswith(RAW_SUFFIXES) else path
                if (match := self._stems.closest(_parts(stem))).names:
                    return match._replace(by_stem=True)
        return Match([])

    @cached_property
    def _uploads(self) -> "_ByParts":
        return _ByParts(((_as_uploaded(parts[-1]),), name) for name, parts in self._names.items())

    @cached_property
    def _stems(self) -> "_Paths":
        return _Paths({n: (*p[:-1], p[-1].rpartition(".")[0]) for n, p in self._names.items()})


class _Paths:
    def __init__(self, names: dict[str, Parts]) -> None:
        self._names = names
        self._whole = _ByParts((parts, name) for name, parts in names.items())

    @cached_property
    def _endings(self) -> "_ByParts":
        pairs = self._names.items()
        return _ByParts((parts[at:], name) for name, parts in pairs for at in range(1, len(parts)))

    def closest(self, parts: Parts) -> Match:
        if found := self._whole.get(parts) or self._endings.get(parts):
            return Match(found)
        for start in range(1, len(parts)):
            if found := self._whole.get(parts[start:]):
                return Match(found, parts[:start])
        return Match([])


class _ByParts:
    """Case counts only where it tells names apart."""

    def __init__(self, names: Iterable[tuple[Parts, str]]) -> None:
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._any_case: dict[str, list[str]] = defaultdict(list)
        for parts, name in names:
            self._exact[path := "/".join(parts)].append(name)
            self._any_case[path.casefold()].append(name)

    def get(self, parts: Parts) -> list[str]:
        return self._exact.get(path := "/".join(parts)) or self._any_case.get(path.casefold(), [])


def _readings(place: str) -> list[str]:
    """The paths that a place may be, the likeliest first: a % may be an escape, or itself."""
    if local := _LOCAL_FILE.search(place):
        return [_decoded(local[1]), _decoded(local[1].replace("+", " ")), local[1]]
    if address := _ADDRESS.fullmatch(place):
        path = address[1] or address[2] or ""
        # Storage buckets write their keys unescaped.
        escaped = place.lower().startswith(("file:", "http"))
        return [_decoded(path), path] if escaped else [place, _decoded(path)]
    return [place, _decoded(place)] if "%" in place else [place]


def _decoded(path: str) -> str:
    return as_text(unquote(path, errors="surrogateescape"))


def _as_uploaded(name: str) -> str:
    """As Django, and so Label Studio, stores it."""
    return re.sub(r"[^-\w.]", "", normalize("NFC", name).strip().replace(" ", "_"))


def _parts(path: str) -> Parts:
    parts = normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))
