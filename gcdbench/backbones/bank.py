"""The tokens of reusable views in dense tensors, so that a step needs one `index_select`."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.views import Alike, Augment
from gcdbench.runtime.compute import Compute

MOST_VIEWS = 1024


class Bank:
    """It fills its shelf on the device, then its shelf on the host. The rest is made on demand."""

    def __init__(
        self, images: int, shape: tuple[int, int], rows: int, host_rows: int, compute: Compute
    ) -> None:
        self._shelf = torch.empty(rows, *shape, dtype=compute.cache_dtype, device=compute.device)
        self._host_shelf = torch.empty(host_rows, *shape, dtype=compute.cache_dtype)
        self._images, self._compute, self._used = images, compute, 0
        self._slots: dict[Augment, NDArray[np.int64]] = {}  # By view and image; -1 if not here.

    @property
    def free_rows(self) -> int:
        return len(self._shelf) + len(self._host_shelf) - self._used

    def slots(self, views: Alike) -> NDArray[np.int64]:
        table = self._slots.get(views.augment, np.empty((0, self._images), np.int64))
        if (more := views.numbers.max() + 1 - len(table)) > 0:
            table = self._slots[views.augment] = np.pad(
                table, ((0, more), (0, 0)), constant_values=-1
            )
        return table[views.numbers, views.images]

    def fetch(self, views: Alike, make: Callable[[Alike], Tensor]) -> Tensor:
        slots, shelved = self.slots(views), len(self._shelf)
        if slots.min() >= 0 and slots.max() < shelved:
            return self._shelf.index_select(0, self._upload(slots))
        tokens = self._shelf.new_empty(len(slots), *self._shelf.shape[1:])
        if len(rows := np.flatnonzero((slots >= 0) & (slots < shelved))):
            tokens[self._upload(rows)] = self._shelf[self._upload(slots[rows])]
        if len(rows := np.flatnonzero(slots >= shelved)):
            held = self._host_shelf[torch.from_numpy(slots[rows] - shelved)]
            tokens[self._upload(rows)] = self._compute.upload(held)
        if len(rows := np.flatnonzero(slots < 0)):
            tokens[self._upload(rows)] = made = make(views.pick(rows))
            self._keep(views.pick(rows), made)
        return tokens

    def _keep(self, views: Alike, tokens: Tensor) -> None:
        distinct = np.unique(views.numbers * self._images + views.images, return_index=True)[1]
        rows = distinct[: self.free_rows]
        slots, shelved = self._used + np.arange(len(rows)), len(self._shelf)
        for shelf, fits, first in (
            (self._shelf, slots < shelved, 0),
            (self._host_shelf, slots >= shelved, shelved),
        ):
            if fits.any():
                start = slots[fits][0] - first
                shelf[start : start + fits.sum()] = tokens[self._upload(rows[fits])]
        self._slots[views.augment][views.numbers[rows], views.images[rows]] = slots
        self._used += len(rows)

    def _upload(self, rows: NDArray[np.int64]) -> Tensor:
        return self._compute.upload(torch.from_numpy(rows))
