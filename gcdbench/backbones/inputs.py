"""The images or vectors behind some tasks, with the frozen work that those tasks share."""

import numpy as np
from numpy.typing import NDArray

from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.room import Room
from gcdbench.backbones.token_store import TokenStore
from gcdbench.backbones.trunk import Trunk
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.compute import Compute

WORTH_COMPILING = 2000  # Images.


class Inputs:
    def __init__(self, items: ImageSet | NDArray[np.float32], compute: Compute) -> None:
        self.items, self.compute = items, compute
        self._trunks: dict[tuple[Backbone, int], Trunk] = {}
        self._stores: dict[tuple[Backbone, int], TokenStore] = {}

    def beside(self, items: ImageSet | NDArray[np.float32]) -> "Inputs":
        """Other items, for which no weights are loaded again."""
        other = Inputs(items, self.compute)
        other._trunks = self._trunks
        return other

    def store(self, backbone: Backbone, resolution: int) -> TokenStore:
        if not isinstance(self.items, ImageSet):
            raise GcdbenchError("This method needs images, and the data set has only features.")
        if (key := (backbone, resolution)) not in self._trunks:
            compiles = self.compute.on_gpu and len(self.items.keys) >= WORTH_COMPILING
            self._trunks[key] = Trunk(backbone, resolution, self.compute, compiles)
        if key not in self._stores:
            self._stores[key] = TokenStore(self._trunks[key], self.items)
        return self._stores[key]

    def release(self) -> None:
        """Free the weights and stores. They come back on demand."""
        for store in self._stores.values():
            store.furnish(Room())
            store.trunk.release()
