"""The page on which a user checks, names and corrects the groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gcdbench.discovery.photos import Photos
from gcdbench.discovery.table import Placed

PAGE, FOLDER = "groups.html", "groups-pictures"
# What the page owns in `--out`. They move aside together, and a small page has no folder.
OUTPUTS: tuple[str, ...] = (PAGE, FOLDER)


@dataclass(frozen=True)
class Review:
    photos: Photos
    rows: Sequence[Placed]  # One for each of `photos.names`, in order.
    groups: Sequence[str]  # The first `known` have the user's names.
    known: int
    scenes: NDArray[np.int64]  # For each row. Frames of a burst, and copies, share a number.
    to_label: Sequence[int]  # Row numbers, the most helpful first.
    suggested_names: Mapping[str, Sequence[str]]  # By group.
    outside_labels: bool  # Whether some example photos lie outside the folder.


def page_files(review: Review) -> Iterator[tuple[str, bytes]]:
    """Each file's path within `--out` and its content, one at a time. The page comes last."""
    yield PAGE, b"<!doctype html><title>Groups</title>"
