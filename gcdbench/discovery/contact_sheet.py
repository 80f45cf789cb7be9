"""The page that shows each group's typical and doubtful photos."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gcdbench.discovery.model import About, Placement
from gcdbench.discovery.photos import Photos
from gcdbench.report.templating import fill, picture_address
from gcdbench.storage.row_cache import Positions, RowCache

TYPICAL, DOUBTFUL, SIDE = 6, 3, 128
SURE = 0.9  # A photo at least this confident is never shown as doubtful.


def contact_sheet(photos: Photos, placement: Placement, about: About) -> str:
    chosen = [_choose(placement, number) for number in range(len(about.groups))]
    shown = np.array([at for typical, doubtful in chosen for at in typical + doubtful])
    thumbnails, names = (
        dict(zip(shown.tolist(), _thumbnails(photos, shown), strict=True)),
        photos.names,
    )

    def picture(at: int) -> dict[str, Any]:
        return {
            "name": names[at],
            "address": picture_address(Image.fromarray(thumbnails[at])),
            "confidence": float(placement.confidence[at]),
            "labelled": bool(placement.labelled[at]),
        }

    groups = [
        {
            "name": name,
            "known": number < about.known,
            "size": int((placement.groups == number).sum()),
            "typical": list(map(picture, typical)),
            "doubtful": list(map(picture, doubtful)),
        }
        for number, (name, (typical, doubtful)) in enumerate(zip(about.groups, chosen, strict=True))
    ]
    return fill(
        "contact_sheet.html", groups=groups, about=about, photos=len(names), skipped=photos.skipped
    )


def _choose(placement: Placement, group: int) -> tuple[list[int], list[int]]:
    members = (placement.groups == group).nonzero()[:, 0]
    unsure = members[placement.confidence[members] < SURE]
    doubtful = unsure[placement.confidence[unsure].argsort(stable=True)][:DOUBTFUL].tolist()
    ranked = members[placement.typicality[members].argsort(descending=True, stable=True)].tolist()
    return [at for at in ranked if at not in doubtful][:TYPICAL], doubtful


def _thumbnails(photos: Photos, indices: Positions) -> NDArray[np.uint8]:
    """Cached, because decoding large photos would be most of the time of a second run."""

    def shrink(at: int) -> Image.Image:
        return ImageOps.fit(photos.images.load(at), (SIDE, SIDE))

    def compute(positions: Positions) -> NDArray[np.uint8]:
        with ThreadPoolExecutor() as pool:
            return np.stack([np.asarray(image) for image in pool.map(shrink, indices[positions])])

    keys = photos.images.content_keys()[indices]
    cache = RowCache("features", "thumbnails", (SIDE, SIDE, 3), np.uint8)
    return cache.fetch(keys, compute, piece_rows=128, description="Thumbnails")
