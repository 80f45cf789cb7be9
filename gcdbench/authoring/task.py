"""All that a method may know. No hidden label, file name or class name is within its reach."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.catalogue import Backbone, language_partner
from gcdbench.backbones.text import TextEncoder
from gcdbench.backbones.trunk import Trunk
from gcdbench.backbones.views import ImageSet, Views
from gcdbench.data.corpora import Corpus
from gcdbench.errors import GcdbenchError
from gcdbench.parts.captions import Retrieved, retrieve
from gcdbench.parts.heads import unit
from gcdbench.runtime.compute import Compute


def neutral_order(keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """An order by content key, which says nothing of class, file name or place in a folder."""
    shuffled = np.random.RandomState(0).permutation(len(keys))
    return shuffled[np.argsort(keys[shuffled], kind="stable")]


class Inputs:
    """The images or vectors behind some tasks, with the frozen work that those tasks share."""

    def __init__(self, items: ImageSet | NDArray[np.float32], compute: Compute) -> None:
        self.items, self.compute = items, compute
        self._trunks: dict[tuple[Backbone, int], Trunk] = {}

    def trunk(self, backbone: Backbone, resolution: int) -> Trunk:
        if not isinstance(self.items, ImageSet):
            raise GcdbenchError("This method needs images, and the data set has only features.")
        if (backbone, resolution) not in self._trunks:
            trunk = Trunk(self.items, backbone, resolution, self.compute)
            self._trunks[backbone, resolution] = trunk
        return self._trunks[backbone, resolution]

    def features(self, backbone: Backbone, resolution: int) -> Tensor:
        if isinstance(self.items, ImageSet):
            every = Views.centred(np.arange(len(self.items.keys)))
            return unit(self.trunk(backbone, resolution).features(every))
        return unit(torch.from_numpy(self.items).to(self.compute.device))

    def release(self) -> None:
        for trunk in self._trunks.values():
            trunk.release()


@dataclass(frozen=True, eq=False)
class Task:
    """N images in a neutral order. Every tensor is on `device`, with one row for each image."""

    num_known: int  # Known classes have the labels 0 to num_known - 1. Some may have no image in L.
    num_classes: int | None  # K, or None if the method has to estimate it.
    only_new: bool  # Whether U is known to hold new classes only.
    seed: int
    _labels: NDArray[np.int64] = field(repr=False)
    _inputs: Inputs = field(repr=False)
    _backbone: Backbone = field(repr=False)
    _resolution: int = field(repr=False)
    _corpus: Corpus | None = field(default=None, repr=False)
    _retrieved: dict[int, Retrieved] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def device(self) -> torch.device:
        return self._inputs.compute.device

    @cached_property
    def labels(self) -> Tensor:
        """[N]: the label of each image of L, and -1 for each image of U."""
        return self.tensor(self._labels.copy())

    @property
    def labelled_mask(self) -> Tensor:
        return self.labels >= 0

    def tensor(self, array: NDArray[np.generic]) -> Tensor:
        """A host array on `device`. Unlike `Tensor.to`, it never makes a step wait for the GPU."""
        return self._inputs.compute.upload(torch.from_numpy(array))

    def features(self) -> Tensor:
        """[N, D]: the frozen backbone's features of the evaluation view, at unit length."""
        return self._inputs.features(self._backbone, self._resolution)

    def captions(self, k: int) -> Retrieved:
        """Each image's k nearest captions under frozen CLIP, whatever the run's own backbone."""
        if self._corpus is None:
            raise GcdbenchError("A method must declare `captions_per_image` to retrieve captions.")
        if k not in self._retrieved:
            trunk = self._retrieval_trunk
            queries = self._inputs.features(trunk.backbone, trunk.shape.resolution)
            encoder = TextEncoder(trunk.backbone, trunk.compute)
            self._retrieved[k] = retrieve(queries, self._corpus, encoder.cached, k)
        return self._retrieved[k]

    @property
    def _trunk(self) -> Trunk:
        return self._inputs.trunk(self._backbone, self._resolution)

    @property
    def _retrieval_trunk(self) -> Trunk:
        partner = language_partner(self._backbone)
        return (
            self._trunk
            if partner == self._backbone
            else self._inputs.trunk(partner, partner.resolution)
        )
