"""From views to pixels. The host decodes and draws the crops; the device cuts them out."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from gcdbench.backbones.network import Geometry
from gcdbench.backbones.pixel_store import PixelStore
from gcdbench.backbones.views import Alike, Augment
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.process import allowed_cores

CROP_SHARE = 0.875  # 224 of 256
MAX_PREFETCHED = 4
Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class ImageSet:
    """A task's images, by position in the task."""

    load: Callable[[int], Image.Image]
    keys: NDArray[np.uint64]


@dataclass(frozen=True)
class Prepared:
    """The host's part of some views. A crop is a first pixel, a row's width, and a direction."""

    crops: Tensor  # [rows, 3]
    is_stored: NDArray[np.bool_]  # Whether a row's crop points into the store, or into `sent`.
    sent: Tensor | None  # [pixels, 3]
    decoded: dict[int, Pixels]  # For the store.


class ViewLoader:
    def __init__(self, images: ImageSet, shape: Geometry, compute: Compute) -> None:
        self._images, self._size, self._compute = images, shape.resolution, compute
        self._mean = torch.tensor(shape.mean, device=compute.device)[:, None, None]
        self._std = torch.tensor(shape.std, device=compute.device)[:, None, None]
        self._decoders = ThreadPoolExecutor(min(16, allowed_cores()))
        self._packer = ThreadPoolExecutor(1)
        self._pending: OrderedDict[Hashable, Future[Prepared]] = OrderedDict()
        self._store: PixelStore | None = None

    def use(self, store: PixelStore | None) -> None:
        self._pending.clear()  # Their crops point into the earlier store.
        self._store = store

    def resized(self, image: int) -> Pixels:
        """To the pixel as torchvision's `Resize(shorter, BICUBIC)`."""
        whole, shorter = self._images.load(image), int(self._size / CROP_SHARE)
        width, height = (int(shorter * side / min(whole.size)) for side in whole.size)
        return np.array(whole.resize((width, height), Image.Resampling.BICUBIC))

    def prefetch(self, views: Alike) -> None:
        if views.identity not in self._pending:
            self._pending[views.identity] = self._packer.submit(self.prepare, views)
            if len(self._pending) > MAX_PREFETCHED:
                self._pending.popitem(last=False)[1].cancel()

    def load(self, views: Alike) -> Tensor:
        """Normalised pixels, [rows, 3, size, size]."""
        pending = self._pending.pop(views.identity, None)
        prepared, store = pending.result() if pending else self.prepare(views), self._store
        crops, upload = self._compute.upload(prepared.crops), self._compute.upload
        if store and prepared.is_stored.any():
            stored = upload(torch.from_numpy(np.flatnonzero(prepared.is_stored)))
            cropped = self._crop(store.pixels, crops[stored])
            if prepared.sent is not None:
                sent = upload(torch.from_numpy(np.flatnonzero(~prepared.is_stored)))
                both = torch.cat([cropped, self._crop(upload(prepared.sent), crops[sent])])
                cropped = both[torch.cat([stored, sent]).argsort()]
        else:
            assert prepared.sent is not None
            cropped = self._crop(upload(prepared.sent), crops)
        if store:
            for image, pixels in prepared.decoded.items():
                store.add(image, pixels)
        own = views.augment.statistics
        mean, std = upload(torch.tensor(own))[..., None, None] if own else (self._mean, self._std)
        return cropped.permute(0, 3, 1, 2).float().div_(255).sub_(mean).div_(std)

    def prepare(self, views: Alike) -> Prepared:
        """All the host's work. It runs on a thread of its own, a step ahead."""
        keys, store = self._images.keys[views.images].tolist(), self._store
        rngs = [np.random.default_rng(s) for s in zip(keys, views.numbers.tolist(), strict=True)]
        is_stored, decoded = np.zeros(len(rngs), bool), {}
        places = np.empty((len(rngs), 3), np.int64)  # Each row's offset, height and width.
        if views.augment.transform:
            sources, which = self._transformed(views, rngs), np.arange(len(rngs))
        else:
            if store and store.is_at_hand:
                is_stored = store.offsets[views.images] >= 0
                held = views.images[is_stored]
                places[is_stored] = np.column_stack([store.offsets[held], store.sizes[held]])
            # Views that differ only by crop and flip share their pixels.
            images, which = np.unique(views.images[~is_stored], return_inverse=True)
            on_host = store.offsets[images] >= 0 if store and not store.is_at_hand else images < 0
            missing = images[~on_host].tolist()
            decoded = dict(zip(missing, self._decoders.map(self.resized, missing), strict=True))
            sources = [
                decoded[i] if i in decoded or not store else store.read(i) for i in images.tolist()
            ]
        sent = None
        if sources:
            sizes = np.array([source.shape[:2] for source in sources])
            ends = sizes.prod(1).cumsum()
            places[~is_stored] = np.column_stack([ends - sizes.prod(1), sizes])[which]
            sent = self._compute.staging(int(ends[-1]), 3)
            np.concatenate([source.reshape(-1, 3) for source in sources], out=sent.numpy())
        crops = [
            self._draw(views.augment, rng, *p) for rng, p in zip(rngs, places.tolist(), strict=True)
        ]
        return Prepared(self._compute.pin(torch.tensor(crops)), is_stored, sent, decoded)

    def _transformed(self, views: Alike, rngs: list[np.random.Generator]) -> list[Pixels]:
        transform, images = views.augment.transform, np.unique(views.images).tolist()
        assert transform

        def of_image(image: int) -> dict[int, Pixels]:
            whole, rows = self._images.load(image), np.flatnonzero(views.images == image).tolist()
            return {row: np.asarray(transform(whole, self._size, rngs[row])) for row in rows}

        by_row = {
            row: p for part in self._decoders.map(of_image, images) for row, p in part.items()
        }
        return [by_row[row] for row in range(len(rngs))]

    def _draw(
        self, augment: Augment, rng: np.random.Generator, offset: int, height: int, width: int
    ) -> tuple[int, int, int]:
        size = self._size
        top, left = (
            int(rng.integers(spare + 1)) if augment.random_crop else round(spare / 2)
            for spare in (height - size, width - size)
        )
        flip = rng.random() < augment.flip_probability
        return offset + top * width + left + flip * (size - 1), width, -1 if flip else 1

    def _crop(self, pixels: Tensor, crops: Tensor) -> Tensor:
        corner, width, direction = crops.T[:, :, None, None]
        steps = torch.arange(self._size, device=pixels.device)
        return pixels[corner + width * steps[:, None] + direction * steps]
