"""What a method tells the trainer, and what the trainer hands back at each step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.views import CROP_AND_FLIP, Augment, Views
from gcdbench.parts.optimisers import MakeOptimiser
from gcdbench.parts.samplers import Batches, Mask, Sampler, balanced


@dataclass(frozen=True)
class Stage:
    """One phase of training, with its own optimiser and schedule."""

    loss: Callable[["Batch"], Tensor | None]  # None skips the batch.
    optimiser: MakeOptimiser
    learning_rate: Callable[[float], float]  # Of `Epoch.number`.
    batch_size: int
    length: str = "epochs"  # The setting that holds the number of epochs.
    sampler: Sampler = balanced
    views: int = 2
    augment: Augment = CROP_AND_FLIP
    batches_per_step: int = 1  # Their gradients are averaged, as over several GPUs.
    before_epoch: Callable[["Epoch"], None] | None = None  # Runs in eval mode, without gradient.
    views_before_epoch: int = 0  # For the time estimate: how many it embeds of each image.


@dataclass(frozen=True)
class Epoch:
    # The position in the full schedule, from 0. A shortened stage passes through it in strides, so
    # whatever depends on it, such as a warm-up, shortens with the stage.
    number: float
    rng: np.random.Generator
    stage: Stage
    _labelled: Mask
    _bank: int | None

    def sample(self) -> Batches:
        """One epoch of batches from the stage's sampler."""
        return self.stage.sampler(self._labelled, self.stage.batch_size, self.rng)

    def views(self, images: NDArray[np.int64] | None = None, count: int = 1) -> Views:
        """`count` training views of each of `images` (by default, all), in `Batch` order."""
        images = np.arange(len(self._labelled)) if images is None else images
        augment = self.stage.augment
        if not augment.is_random:
            numbers = np.zeros((count, len(images)), np.int64)
        elif self._bank:  # Different views of an image, as far as the bank has them.
            order = self.rng.random((self._bank, len(images))).argsort(0)
            numbers = order[np.arange(count) % self._bank]
        else:
            numbers = self.rng.integers(2**62, size=(count, len(images)))
        reusable = bool(self._bank) or not augment.is_random
        return Views(np.tile(images, count), numbers.ravel(), augment, reusable)


@dataclass(frozen=True)
class Batch:
    """B images as `stage.views` x B rows: all first views, then all second views."""

    images: NDArray[np.int64]  # [B] positions in the task.
    views: Views  # What `self.encoder` takes.
    labels: Tensor  # One for each row, and -1 where hidden.
    epoch: Epoch
