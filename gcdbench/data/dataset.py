"""What every data set loader returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcdbench.storage.files import content_key, fingerprint


class Images(ABC):
    """Images by dataset index."""

    side: int | None = None  # The width of images that all share one small size.

    @abstractmethod
    def load(self, index: int) -> Image.Image:
        """The image in RGB. Called from several threads at once."""

    @abstractmethod
    def content_keys(self) -> NDArray[np.uint64]:
        """A key of each image's content, the same on every machine. Caches use it."""


class ArrayImages(Images):
    """Small images held as one uint8 array, [N, H, W, 3] or [N, H, W]."""

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self.pixels = pixels
        self.side = pixels.shape[2]

    def load(self, index: int) -> Image.Image:
        return Image.fromarray(self.pixels[index]).convert("RGB")

    def content_keys(self) -> NDArray[np.uint64]:
        return row_keys(self.pixels)


class SomeImages(Images):
    """A part of other images."""

    def __init__(self, whole: Images, indices: NDArray[np.int64]) -> None:
        self.whole, self.indices, self.side = whole, indices, whole.side

    def load(self, index: int) -> Image.Image:
        return self.whole.load(int(self.indices[index]))

    def content_keys(self) -> NDArray[np.uint64]:
        return self.whole.content_keys()[self.indices]


# What a loader reads: the class id of each item, the class names, and the items.
Contents = tuple[NDArray[np.int64], list[str], Images]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images or feature vectors in their official order, with the class id of each."""

    name: str
    labels: NDArray[np.int64]
    class_names: list[str]
    items: Images | NDArray[np.float32]
    # The benchmarks whose splits and whose published settings apply. None for a user's own data.
    split_as: str | None = None
    tuned_as: str | None = None
    read_held_out: Callable[[], Contents] | None = None
    labelled: NDArray[np.bool_] | None = None  # Where a list fixes its own split.

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        return self.items.content_keys() if isinstance(self.items, Images) else row_keys(self.items)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.keys.astype("<u8").tobytes(), self.labels.astype("<i8").tobytes())


def row_keys(rows: NDArray[np.generic]) -> NDArray[np.uint64]:
    return np.array([content_key(row.tobytes()) for row in rows], np.uint64)
