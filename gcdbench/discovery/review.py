"""The page on which a user checks, names and corrects the groups."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcdbench.data.label_marks import MARK, MAYBE_MARK
from gcdbench.discovery.photos import Photos
from gcdbench.discovery.table import Placed
from gcdbench.discovery.thumbnails import thumbnails
from gcdbench.report.templating import fill
from gcdbench.storage.files import fingerprint
from gcdbench.storage.row_cache import Positions

PAGE, FOLDER = "groups.html", "groups-pictures"
# What the page owns in `--out`. They move aside together, and a small page has no folder.
OUTPUTS: tuple[str, ...] = (PAGE, FOLDER)
MOST_PICTURES_INSIDE = 3000
# Pictures come in packs, since a file for each would take minutes to write. A pack beside the page
# is a script, which is the only data that a browser lets a local page load.
PACK_SIZE = 128
TYPICAL = 6
SURE = 0.9  # A photo at least this confident is not marked as doubtful.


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
    data, pictured = _page_data(review)
    keys = review.photos.images.content_keys()
    # Names the saved work and the packs, so that neither can reach the page of another run.
    data["run"] = fingerprint(data, keys[pictured].tobytes())
    data["originals"] = review.photos.root.resolve().as_uri()
    data["marks"] = f"{MARK}|{MAYBE_MARK}"
    data["packSize"], data["sure"] = PACK_SIZE, SURE
    data["folder"] = FOLDER if len(pictured) > MOST_PICTURES_INSIDE else None
    packs = _packs(thumbnails(review.photos.images, pictured))
    if data["folder"]:
        for number, pack in enumerate(packs):
            yield f"{FOLDER}/{data['run']}-{number}.js", f'takePack({number},"{pack}")\n'.encode()
    page = fill("review.html", page=data, packs=[] if data["folder"] else packs)
    yield PAGE, page.encode()


def _page_data(review: Review) -> tuple[dict[str, Any], Positions]:
    """What the page knows, with the photos in the order shown; and the row of each picture."""
    rows, number_of = review.rows, {name: number for number, name in enumerate(review.groups)}
    groups = np.array([number_of[row.group] for row in rows])
    labelled = np.array([row.kind == "labelled" for row in rows])
    sureness = np.where(labelled, 2.0, [row.confidence for row in rows])
    scenes = np.unique(review.scenes, return_inverse=True)[1]

    order = _doubtful_first(sureness, scenes * len(review.groups) + groups)
    place = order.argsort()
    by_group = order[groups[order].argsort(kind="stable")]
    members = np.split(by_group, np.bincount(groups, minlength=len(review.groups)).cumsum()[:-1])
    typical = [_typical(own, sureness, scenes) for own in members]
    to_label = np.array(review.to_label, np.int64)
    # What one screen shows lies in few packs.
    pictured, pictures = _distinct_pictures(
        review.photos.images.content_keys(), np.concatenate([to_label, *typical, by_group])
    )
    data = {
        "files": [rows[at].file for at in order.tolist()],
        "homes": groups[order].tolist(),
        "confidences": [rows[at].confidence for at in order.tolist()],
        "labelled": np.flatnonzero(labelled[order]).tolist(),
        "scenes": scenes[order].tolist(),
        "pictures": pictures[order].tolist(),
        "groups": list(review.groups),
        "known": review.known,
        "typical": [place[own].tolist() for own in typical],
        "suggestions": [list(review.suggested_names.get(name, ())) for name in review.groups],
        "toLabel": place[to_label].tolist(),
        "skipped": review.photos.skipped,
        "outsideLabels": bool(review.outside_labels),
    }
    return data, pictured


def _doubtful_first(sureness: NDArray[np.float64], bursts: Positions) -> Positions:
    """A burst stays together, in the order of its files, where its most doubtful frame belongs."""
    distinct, burst = np.unique(bursts, return_inverse=True)
    least = np.full(len(distinct), np.inf)
    np.minimum.at(least, burst, sureness)
    return np.lexsort((burst, least[burst]))


def _typical(members: Positions, sureness: NDArray[np.float64], scenes: Positions) -> Positions:
    """A few scenes from across the surer half of a group. The very surest tend to look alike."""
    ranked = members[(-sureness[members]).argsort(kind="stable")]
    ranked = ranked[np.sort(np.unique(scenes[ranked], return_index=True)[1])]
    sure = int((sureness[ranked] >= SURE).sum())
    surer = ranked[: max(len(ranked) // 2, min(sure, TYPICAL // 2), 1)]
    return surer[np.linspace(0, len(surer) - 1, min(TYPICAL, len(surer)), dtype=np.int64)]


def _distinct_pictures(keys: NDArray[np.uint64], wanted: Positions) -> tuple[Positions, Positions]:
    """A row for each picture, in the order first wanted; and each row's picture. Copies share."""
    distinct, first = np.unique(keys[wanted], return_index=True)
    return wanted[np.sort(first)], first.argsort().argsort()[np.searchsorted(distinct, keys)]


def _packs(pictures: Iterator[bytes]) -> Iterator[str]:
    while pack := list(islice(pictures, PACK_SIZE)):
        yield b" ".join(map(base64.b64encode, pack)).decode()
