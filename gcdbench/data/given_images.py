"""Images as a caller of the Python API may hold them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcdbench.data.dataset import Images
from gcdbench.data.folders import image_paths
from gcdbench.data.image_files import FileImages, as_photo
from gcdbench.errors import GcdbenchError
from gcdbench.storage.files import content_key


def given_images(given: Any) -> Images:
    """None is skipped, so that rows stay in step with them. A folder's come in folder order."""
    if isinstance(given, Images):
        return given
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        given = image_paths(path) if path.is_dir() else [path]
    is_one = isinstance(given, np.ndarray) and given.ndim == 3 and given.shape[2] == 3
    items = list(given) if isinstance(given, Iterable) and not is_one else [given]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return FileImages([os.path.expanduser(item) for item in items], own_photos=True)
    if items and all(map(_is_picture, items)):
        return _Pictures([i if isinstance(i, Image.Image) else Image.fromarray(i) for i in items])
    raise GcdbenchError(
        "Give at least one image: a folder, files, PIL images, or uint8 arrays of shape "
        "[height, width] or [height, width, 3]."
    )


def _is_picture(item: object) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype == np.uint8 and item.ndim >= 2 and item.shape[2:] in ((), (3,), (4,))
    return isinstance(item, Image.Image)


class _Pictures(Images):
    def __init__(self, pictures: Sequence[Image.Image]) -> None:
        self._pictures = [as_photo(picture) for picture in pictures]

    def load(self, index: int) -> Image.Image:
        return self._pictures[index]

    def content_keys(self) -> NDArray[np.uint64]:
        contents = (repr(p.size).encode() + p.tobytes() for p in self._pictures)
        return np.array(list(map(content_key, contents)), np.uint64)
