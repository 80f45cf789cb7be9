"""What a method tells the trainer, and what the trainer hands back at each step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.views import CROP_AND_FLIP, Augment, Views
from gcdbench.parts.optimisers import MakeOptimiser
from gcdbench.parts.samplers import Batches, Mask, Sampler, balanced

Loss = Tensor | Mapping[str, Tensor] | None
Extra = Mapping[str, NDArray[Any] | Views | Tensor]


@dataclass(frozen=True)
class Group:
    """Parameters with an optimiser or a learning rate of their own.

    - `names`: attributes of the method, such as "head" or "encoder.blocks". The first group that
      names a parameter gets it.
    - `lr`: its rate at the peak of the stage's schedule. By default, the stage's.
    - `optimiser`: by default, another of the stage's kind.
    - `factor`: gives each step's share of `lr`, in place of the stage's schedule. If it gives None,
      the group sits that step out.
    """

    names: str | Sequence[str]
    lr: float | None = None
    optimiser: MakeOptimiser | None = None
    factor: Callable[["Draw"], float | None] | None = None


@dataclass(frozen=True)
class Stage:
    """One phase of training. Make it with `self.stage(...)`, which fills in the usual values.

    - `loss`: from a `Batch` to a loss, or to named terms that are added up. None skips the batch.
    - `optimiser`: from a list of parameters to a torch optimiser. If that has parameter groups with
      rates of their own, each has its rate at the schedule's peak.
    - `learning_rate`: from `Epoch.number` to the rate.
    - `groups`: `Group`s of parameters that train otherwise.
    - `length`: the setting that holds the number of epochs.
    - `sampler`, `batch_size`: which images make each batch.
    - `views`, `augment`: how many views of each image, and one `Augment`, or one for each view.
    - `batches_per_step`: their gradients are averaged, as over several GPUs.
    - `before_epoch`: runs before the sampler, in eval mode and without gradient.
    - `views_before_epoch`: how many views of each image it embeds, for the time estimate.
    - `prepare`: the host's part of a step. From a `Draw` to named NumPy arrays and further `Views`,
      or tensors with a row for each view. The loss finds them in `batch.extra`. None skips the
      batch.
    - `after_step`: runs after each optimiser step, without gradient.
    - `replayable`: see `TrainedMethod`.
    """

    loss: Callable[["Batch"], Loss]
    optimiser: MakeOptimiser
    learning_rate: Callable[[float], float]
    batch_size: int
    length: str = "epochs"
    sampler: Sampler = balanced
    views: int = 2
    augment: Augment | Sequence[Augment] = CROP_AND_FLIP
    batches_per_step: int = 1
    before_epoch: Callable[["Epoch"], None] | None = None
    views_before_epoch: int = 0
    groups: Sequence[Group] = ()
    prepare: Callable[["Draw"], Extra | None] | None = None
    after_step: Callable[["Draw"], None] | None = None
    replayable: bool = False


def augments(stage: Stage) -> tuple[Augment, ...]:
    return (stage.augment,) if isinstance(stage.augment, Augment) else tuple(stage.augment)


@dataclass(frozen=True)
class Epoch:
    """One pass of a stage.

    - `number`: the position in the full schedule, from 0. A shortened stage passes through it in
      strides, so a warm-up that depends on it shortens with the stage.
    - `rng`: a NumPy generator for the method's own draws.
    - `steps`, `stage_steps`: how many batches an epoch has, and the whole stage as it really runs.
    """

    number: float
    rng: np.random.Generator
    stage: Stage
    _labelled: Mask
    _bank: int | None
    steps: int = 1
    stage_steps: int = 1

    def sample(self) -> Batches:
        """One epoch of batches from the stage's sampler."""
        return self.stage.sampler(self._labelled, self.stage.batch_size, self.rng)

    def views(self, images: NDArray[np.int64] | None = None, count: int = 1) -> Views:
        """`count` training views of each of `images` (by default, all), in `Batch` order."""
        images = np.arange(len(self._labelled)) if images is None else images
        kinds = augments(self.stage)
        is_random = np.array([kinds[view % len(kinds)].is_random for view in range(count)])
        if not is_random.any():
            numbers = np.zeros((count, len(images)), np.int64)
        elif self._bank:  # Different views of an image, as far as the bank has them.
            order = self.rng.random((self._bank, len(images))).argsort(0)
            numbers = order[np.arange(count) % self._bank]
        else:
            numbers = self.rng.integers(2**62, size=(count, len(images)))
        rows = np.tile(images, count), (numbers * is_random[:, None]).ravel()
        reusable = bool(self._bank) or not is_random.any()
        if len(kinds) == 1:
            return Views(*rows, kinds[0], reusable)
        return Views(*rows, kinds, reusable, (np.arange(count) % len(kinds)).repeat(len(images)))


@dataclass(frozen=True)
class Draw:
    """A step as the host knows it, before any tensor is made.

    - `images`: [B] positions in the task.
    - `views`: `stage.views` x B rows: all first views, then all second views.
    - `step`: the number of batches since the stage began.
    """

    images: NDArray[np.int64]
    views: Views
    epoch: Epoch
    step: int = 0


@dataclass(frozen=True)
class Batch:
    """What a loss gets. It has the fields of its `Draw`, and these on the device:

    - `labels`: one for each row of `views`, and -1 where hidden.
    - `positions`: each row's position in the task, to look up what a method keeps by image.
    - `extra`: what the stage's `prepare` gave, with arrays as tensors.
    - `real`: for each of `extra`, a mask of its rows. So that shapes recur, a replayed step pads
      those that have not one row for each view, by repeating the first.
    """

    images: NDArray[np.int64]
    views: Views
    labels: Tensor
    epoch: Epoch
    step: int
    positions: Tensor
    extra: Mapping[str, Any] = field(default_factory=dict)
    real: Mapping[str, Tensor] = field(default_factory=dict)

    def view(self, number: int) -> Views:
        """One view of each image, such as the weak one. Its frozen work is not done again."""
        return self.views[number * len(self.images) : (number + 1) * len(self.images)]
