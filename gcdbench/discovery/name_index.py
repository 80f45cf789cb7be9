"""Finding the photo that a path in a table means."""

from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

Parts = tuple[str, ...]


class NameIndex:
    """Photos by their whole name and by each ending of it, so that no look-up is a search."""

    def __init__(self, names: Iterable[str]) -> None:
        self._whole, self._endings = _ByParts(), _ByParts()
        for name in names:
            parts = _parts(name)
            self._whole.add(parts, name)
            for start in range(1, len(parts)):
                self._endings.add(parts[start:], name)

    def closest(self, path: str) -> list[str]:
        """The names that best fit a path, which may start higher or lower than their folder."""
        parts = _parts(path)
        found = self._whole.get(parts) or self._endings.get(parts)
        for start in range(1, len(parts)):
            found = found or self._whole.get(parts[start:])
        return found


class _ByParts:
    """Case counts only where it tells names apart."""

    def __init__(self) -> None:
        self._exact: dict[Parts, list[str]] = defaultdict(list)
        self._any_case: dict[Parts, list[str]] = defaultdict(list)

    def add(self, parts: Parts, name: str) -> None:
        self._exact[parts].append(name)
        self._any_case[tuple(map(str.casefold, parts))].append(name)

    def get(self, parts: Parts) -> list[str]:
        return self._exact.get(parts) or self._any_case.get(tuple(map(str.casefold, parts)), [])


def _parts(path: str) -> Parts:
    parts = normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))
