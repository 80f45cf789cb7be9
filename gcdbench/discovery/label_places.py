"""Giving each row of a table its photo, and no other."""

import os
from collections import defaultdict
from functools import cached_property
from unicodedata import normalize

from gcdbench.discovery.label_columns import file_columns
from gcdbench.discovery.label_sheet import Sheet, quoted
from gcdbench.discovery.name_index import Match, NameIndex, Parts
from gcdbench.discovery.photos import Photos
from gcdbench.errors import GcdbenchError


class Places:
    def __init__(self, photos: Photos) -> None:
        self._photos = photos
        spellings = (os.path.abspath(photos.root), os.path.realpath(photos.root))
        self._root_names = {_folded(os.path.basename(path)) for path in spellings}

    def match(self, sheet: Sheet, option: str | None) -> tuple[str, list[str], list[Match]]:
        """The heading of the files, and each row's place with the photos that fit it."""
        ways = file_columns(sheet, option)
        found = {way: self._match_all(places) for way, places in ways.items()}
        if (named := sheet.named(option)) and not any(m.names for f in found.values() for m in f):
            # The photos have left the folders that the table knows.
            return named, sheet.columns[named], self._match_all(sheet.columns[named])
        fits = {way: sum(len(match.names) == 1 for match in found[way]) for way in ways}
        best = [way for way in ways if fits[way] == max(fits.values())]
        best = [way for way in best if way.lower() == "file"] or best
        if len({tuple(tuple(match.names) for match in found[way]) for way in best}) > 1:
            raise GcdbenchError(
                f"{sheet.path}: cannot tell which column holds the files. "
                f"Name one of {quoted(best)} with --file-column."
            )
        return best[0], ways[best[0]], found[best[0]]

    def is_elsewhere(self, match: Match) -> bool:
        """Whether the path leads to a folder of another name than that of the photos."""
        return bool(match.above) and _folded(match.above[-1]) not in self._root_names

    def _match_all(self, places: list[str]) -> list[Match]:
        """Cameras reuse names, so the end of a path may fit a photo from another folder.

        The other rows show that, whether they have labels or not.
        """
        matches = {place: self._index.closest(place) for place in dict.fromkeys(places)}
        folders: dict[str, set[Parts]] = defaultdict(set)
        for match in matches.values():
            if match.names and match.above:
                folders[match.names[0]].add(match.above)
        here = any(match.above and not self.is_elsewhere(match) for match in matches.values())
        for place, match in matches.items():
            if self.is_elsewhere(match) and (
                here or len(folders[match.names[0]]) > 1 or _folded(match.above[-1]) in self._inner
            ):
                matches[place] = Match([], match.above)
        return [matches[place] for place in places]

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex([*self._photos.names, *self._photos.skipped])

    @cached_property
    def _inner(self) -> set[str]:
        return {_folded(name.partition("/")[0]) for name in self._photos.names if "/" in name}


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
