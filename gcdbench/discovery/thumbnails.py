"""Small WebP copies of whole photos. Cached, since decoding would be most of a second run."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcdbench.data.image_files import FileImages
from gcdbench.runtime.console import progress
from gcdbench.storage.row_cache import Positions, RowCache

SIDE = 400  # The longer side, in pixels.
# A cached row has a fixed size: two bytes of length, and then the file.
ROW_BYTES, LENGTH_BYTES = 12_000, 2
# Side and quality, tried in turn until the file fits a row. The last fits even pure noise.
ATTEMPTS = ((SIDE, 70), (SIDE, 45), (SIDE, 25), (320, 25), (240, 25), (96, 25))
ROWS_IN_MEMORY = 2048


def thumbnails(images: FileImages, indices: Positions) -> Iterator[bytes]:
    """The thumbnail of each of `indices`, in that order."""
    cache = RowCache("features", ("thumbnails", ATTEMPTS), (ROW_BYTES,), np.uint8)
    keys = images.content_keys()

    def fetch(batch: Positions) -> NDArray[np.uint8]:
        def compute(positions: Positions) -> NDArray[np.uint8]:
            with ThreadPoolExecutor(4) as pool:  # Each may hold a very large photo.
                return np.stack(list(pool.map(lambda at: _row(images.load(at)), batch[positions])))

        return cache.fetch(keys[batch], compute, piece_rows=256, description="Thumbnails")

    with progress("Review page", len(indices)) as advance:
        for start in range(0, len(indices), ROWS_IN_MEMORY):
            for row in (rows := fetch(indices[start : start + ROWS_IN_MEMORY])):
                length = int.from_bytes(row[:LENGTH_BYTES].tobytes())
                yield row[LENGTH_BYTES : LENGTH_BYTES + length].tobytes()
            advance(len(rows))


def _row(photo: Image.Image) -> NDArray[np.uint8]:
    for side, quality in ATTEMPTS:
        photo.thumbnail((side, side))
        file = io.BytesIO()
        photo.save(file, "WEBP", quality=quality, method=2)
        if file.tell() <= ROW_BYTES - LENGTH_BYTES:
            break
    content = file.tell().to_bytes(LENGTH_BYTES) + file.getvalue()
    return np.frombuffer(content.ljust(ROW_BYTES, b"\0"), np.uint8)
