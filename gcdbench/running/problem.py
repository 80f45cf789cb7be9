"""A split under a preset: what all the runs of one board have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gcdbench.authoring.method import Method, Setup
from gcdbench.authoring.task import Inputs, neutral_order
from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.views import ImageSet
from gcdbench.data.dataset import Dataset, Images
from gcdbench.data.presets import Preset
from gcdbench.data.splits import Split
from gcdbench.runtime.compute import Compute


@dataclass(frozen=True, eq=False)
class Problem:
    """A split of a data set under a preset. It has the answers, so no method sees it."""

    split: Split
    preset: Preset
    compute: Compute

    @property
    def dataset(self) -> Dataset:
        return self.split.dataset

    @property
    def has_images(self) -> bool:
        return isinstance(self.dataset.items, Images)

    @cached_property
    def order(self) -> NDArray[np.int64]:
        """The position in the split of each of the task's images."""
        return neutral_order(self.dataset.keys[self.split.indices])

    @cached_property
    def visible_labels(self) -> NDArray[np.int64]:
        return np.where(self.split.labelled_mask, self.split.targets, -1)[self.order]

    @cached_property
    def inputs(self) -> Inputs:
        """The items in the task's order, without their data set's labels."""
        items, indices = self.dataset.items, self.split.indices[self.order]
        if not isinstance(items, Images):
            return Inputs(items[indices], self.compute)
        images = ImageSet(lambda at: items.load(int(indices[at])), self.dataset.keys[indices])
        return Inputs(images, self.compute)

    @cached_property
    def unlabelled_rows(self) -> NDArray[np.int64]:
        """The task position of each image of `split.unlabelled`."""
        return np.argsort(self.order)[~self.split.labelled_mask]

    def setup(self, backbone: Backbone) -> Setup:
        split = self.split
        return Setup(
            self.dataset.tuned_as,
            split.protocol,
            self.preset.name,
            backbone.name,
            split.only_new,
            split.long_tailed,
        )

    def refusal(self, method: type[Method], backbone: Backbone) -> str | None:
        if method.needs_images and not self.has_images:
            return "it needs images, and this data set has only features"
        return method.refusal(self.setup(backbone))
