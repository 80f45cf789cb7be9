"""A split under a preset: what all the runs of one board have in common."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcdbench.authoring.method import Method
from gcdbench.authoring.settings import Setup
from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.inputs import Inputs
from gcdbench.backbones.loader import ImageSet
from gcdbench.data.dataset import Dataset, Images
from gcdbench.data.held_out import held_out_split
from gcdbench.data.presets import Preset
from gcdbench.data.splits import Split, base_protocol
from gcdbench.results.schema import Result
from gcdbench.runtime.compute import Compute
from gcdbench.storage.files import fingerprint


@dataclass(frozen=True, eq=False)
class Problem:
    """A split of a data set under a preset. It has the answers, so no method sees it."""

    split: Split
    preset: Preset
    compute: Compute
    source: str | Path = ""  # The data set as the user named it.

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
        return inputs_of(self.dataset, self.split.indices[self.order], self.compute)

    @cached_property
    def unlabelled_rows(self) -> NDArray[np.int64]:
        """The task position of each image of `split.unlabelled`."""
        return np.argsort(self.order)[~self.split.labelled_mask]

    @cached_property
    def held_out(self) -> Split:
        return held_out_split(self.split, self.preset)

    @cached_property
    def held_out_fingerprint(self) -> str:
        return fingerprint(self.held_out.dataset.fingerprint, self.held_out.fingerprint)

    def is_tested(self, result: Result) -> bool:
        return result.test is not None and result.test.fingerprint == self.held_out_fingerprint

    def setup(self, backbone: Backbone, granted_k: int | None) -> Setup:
        split = self.split
        return Setup(
            self.dataset.tuned_as,
            base_protocol(split.protocol),
            self.preset.name,
            backbone.name,
            split.only_new,
            split.long_tailed,
            bool(backbone.text_model),
            granted_k,
        )

    def refusal(
        self, method: type[Method], backbone: Backbone, granted_k: int | None
    ) -> str | None:
        if method.needs_images and not self.has_images:
            return "it needs images, and this data set has only features"
        return method.refusal(self.setup(backbone, granted_k))


def neutral_order(keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """An order by content key, which says nothing of class, file name or place in a folder."""
    shuffled = np.random.RandomState(0).permutation(len(keys))
    return shuffled[np.argsort(keys[shuffled], kind="stable")]


def inputs_of(dataset: Dataset, indices: NDArray[np.int64], compute: Compute) -> Inputs:
    if not isinstance(items := dataset.items, Images):
        return Inputs(items[indices], compute)
    return Inputs(ImageSet(lambda at: items.load(int(indices[at])), dataset.keys[indices]), compute)
