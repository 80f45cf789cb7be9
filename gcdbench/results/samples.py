"""What a run keeps for the HTML report's pictures. It stays local, beside the predictions."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from gcdbench.storage.files import atomic_write

FILE_NAME = "sample.npz"
POINTS = 1000
PICTURES = 8
PICTURE_SIDE = 96


@dataclass(frozen=True)
class Sample:
    """Some images of U. The first few have pictures, and captions if the method retrieved any."""

    features: NDArray[np.float16]  # [points, D], with D = 0 if the method gave none.
    targets: NDArray[np.int64]
    matched: NDArray[np.int64]  # The class that each one's cluster was matched with, or -1.
    class_names: NDArray[np.str_]
    pictures: NDArray[np.uint8]  # [pictures, side, side, 3]
    captions: NDArray[np.str_]  # [pictures, k]

    def save(self, folder: Path) -> None:
        with atomic_write(folder / FILE_NAME) as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, folder: Path) -> "Sample | None":
        try:
            with np.load(folder / FILE_NAME, allow_pickle=False) as arrays:
                return cls(**arrays)
        except (OSError, ValueError, TypeError, EOFError, BadZipFile):
            return None
