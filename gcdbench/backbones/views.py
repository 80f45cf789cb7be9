"""Views of images. A view is a pure function of an image's content and the view's number.

That is what lets views be cached, shared between runs and drawn again after a restart.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from gcdbench.backbones.network import Geometry
from gcdbench.provenance.plugin_code import OwnCode
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.process import allowed_cores
from gcdbench.storage.files import fingerprint

CROP_SHARE = 0.875  # 224 of 256
MAX_PREFETCHED = 4
TRIAL_DRAWS = 200

Transform = Callable[[Image.Image, int, np.random.Generator], Image.Image]


@dataclass(frozen=True)
class Augment:
    """Resize, crop and flip. `transform(image, size, rng)` replaces the resize: it returns an RGB
    image of at least size x size, and takes all its randomness from `rng`."""

    random_crop: bool = True
    flip_probability: float = 0.5
    transform: Transform | None = None

    @property
    def is_random(self) -> bool:
        return self.random_crop or 0 < self.flip_probability < 1 or self.transform is not None

    @cached_property
    def identity(self) -> tuple[object, ...]:
        effect = self.transform and _effect(self.transform)
        return self.random_crop, self.flip_probability, effect


def _effect(transform: Transform) -> str:
    """Names a transform by what it makes of a test image, which covers the values that it closes
    over, and by all the code that could have a part in it."""
    pixels = np.random.RandomState(0).randint(256, size=(72, 96, 3), dtype=np.uint8)
    image, draws = Image.fromarray(pixels), map(np.random.default_rng, range(TRIAL_DRAWS))
    outputs = b"".join(transform(image, 64, rng).tobytes() for rng in draws)
    return fingerprint(outputs, OwnCode.current and OwnCode.current.fingerprint())


CROP_AND_FLIP = Augment()
CENTRE = Augment(random_crop=False, flip_probability=0.0)


@dataclass(frozen=True)
class Views:
    """Row r is view `numbers[r]` of image `images[r]`. Only `reusable` views are worth caching."""

    images: NDArray[np.int64]
    numbers: NDArray[np.int64]
    augment: Augment
    reusable: bool

    @classmethod
    def centred(cls, images: NDArray[np.int64]) -> "Views":
        return cls(images, np.zeros_like(images), CENTRE, reusable=True)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Views":
        return replace(self, images=self.images[rows], numbers=self.numbers[rows])

    @property
    def identity(self) -> Hashable:
        return hash((self.images.tobytes(), self.numbers.tobytes(), self.augment))


@dataclass(frozen=True)
class ImageSet:
    """A task's images, by position in the task."""

    load: Callable[[int], Image.Image]
    keys: NDArray[np.uint64]


class ViewLoader:
    """Decodes and resizes on host threads; crops, flips and normalises on the device."""

    def __init__(self, images: ImageSet, shape: Geometry, compute: Compute) -> None:
        self._images, self._size, self._compute = images, shape.resolution, compute
        self._mean = torch.tensor(shape.mean, device=compute.device)[:, None, None]
        self._std = torch.tensor(shape.std, device=compute.device)[:, None, None]
        self._decoders = ThreadPoolExecutor(min(16, allowed_cores()))
        self._packer = ThreadPoolExecutor(1)
        self._pending: OrderedDict[Hashable, Future[tuple[Tensor, Tensor]]] = OrderedDict()

    def prefetch(self, views: Views) -> None:
        if views.identity not in self._pending:
            self._pending[views.identity] = self._packer.submit(self._pack, views)
            if len(self._pending) > MAX_PREFETCHED:
                self._pending.popitem(last=False)[1].cancel()

    def load(self, views: Views) -> Tensor:
        """Normalised pixels, [rows, 3, size, size]."""
        pending = self._pending.pop(views.identity, None)
        packed = pending.result() if pending else self._pack(views)
        pixels, crops = (self._compute.upload(tensor) for tensor in packed)
        corner, width, direction = crops.T[:, :, None, None]
        steps = torch.arange(self._size, device=pixels.device)
        cropped = pixels[corner + width * steps[:, None] + direction * steps]
        return cropped.permute(0, 3, 1, 2).float().div_(255).sub_(self._mean).div_(self._std)

    def _pack(self, views: Views) -> tuple[Tensor, Tensor]:
        """All resized images end to end, [pixels, 3], and where each row's crop lies in them."""
        rows_of_image: dict[int, list[int]] = {}
        for row, image in enumerate(views.images.tolist()):
            rows_of_image.setdefault(image, []).append(row)
        groups = list(rows_of_image.values())
        crops = np.empty((len(views), 3), np.int64)
        blocks, offset = [], 0
        prepared = self._decoders.map(lambda rows: self._prepare(views[np.array(rows)]), groups)
        for rows, (block, image_crops) in zip(groups, prepared, strict=True):
            crops[rows] = image_crops + np.array([offset, 0, 0])
            blocks.append(block)
            offset += len(block)
        pixels = torch.from_numpy(np.concatenate(blocks))
        return self._compute.pin(pixels), self._compute.pin(torch.from_numpy(crops))

    def _prepare(self, views: Views) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The pixels behind several views of one image, and each view's corner, width and
        direction. Views that differ only by crop and flip share their pixels."""
        size, augment, position = self._size, views.augment, int(views.images[0])
        image = self._images.load(position)
        sources = [] if augment.transform else [_resize(image, int(size / CROP_SHARE))]
        crops = []
        for number in views.numbers.tolist():
            rng = np.random.default_rng([int(self._images.keys[position]), number])
            if augment.transform:
                sources.append(augment.transform(image, size, rng))
            start = sum(source.width * source.height for source in sources[:-1])
            width, height = sources[-1].size
            top, left = (
                int(rng.integers(spare + 1)) if augment.random_crop else round(spare / 2)
                for spare in (height - size, width - size)
            )
            flip = rng.random() < augment.flip_probability
            crops.append((start + top * width + left + flip * (size - 1), width, -1 if flip else 1))
        pixels = np.concatenate([np.asarray(source).reshape(-1, 3) for source in sources])
        return pixels, np.array(crops)


def _resize(image: Image.Image, shorter: int) -> Image.Image:
    """To the pixel as torchvision's `Resize(shorter, BICUBIC)`."""
    width, height = (int(shorter * side / min(image.size)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)
