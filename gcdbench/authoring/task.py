"""All that a method may know. It holds no hidden label, file name or name of a new class."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.authoring.context import Context
from gcdbench.backbones.text_tower import TextTower
from gcdbench.data.corpora import Corpus, Rewrite
from gcdbench.errors import GcdbenchError
from gcdbench.parts.captions import Retrieved


@dataclass(frozen=True, eq=False)
class Task:
    """The N images of a run, in an order that says nothing about them. A method has it as
    `self.task`. Every tensor is on `device`, with one row for each image.

    - `num_known`: known classes have the labels 0 to `num_known` - 1. Some may have no image.
    - `num_classes`: K, the number of all classes, or None if the method has to estimate it.
    - `only_new`: whether the unlabelled images are known to be of new classes only.
    - `seed`: the run's seed.
    """

    num_known: int
    num_classes: int | None
    only_new: bool
    seed: int
    _context: Context = field(repr=False)

    def __len__(self) -> int:
        return len(self._context.labels)

    @property
    def device(self) -> torch.device:
        """Where the run computes."""
        return self._context.compute.device

    @cached_property
    def labels(self) -> Tensor:
        """[N]: the label of each labelled image, and -1 for the others."""
        return self.tensor(self._context.labels.copy())

    @property
    def labelled_mask(self) -> Tensor:
        """[N]: whether each image has a label."""
        return self.labels >= 0

    @property
    def first_open_class(self) -> int:
        """Unlabelled images belong to this class or a later one: 0, unless they are all new."""
        return self.num_known if self.only_new else 0

    @property
    def fewest_classes(self) -> int:
        """The lowest K that is possible."""
        return max(self.num_known, self.first_open_class + 1)

    @property
    def known_names(self) -> tuple[str, ...]:
        """The name of each known class. Declare `reads_class_names = True` on the method."""
        if self._context.known_names is None:
            raise GcdbenchError("A method must declare `reads_class_names = True` to read them.")
        return self._context.known_names

    def tensor(self, array: NDArray[np.generic]) -> Tensor:
        """A host array on `device`. Unlike `Tensor.to`, it never makes a step wait for the GPU."""
        return self._context.upload(array)

    def features(self) -> Tensor:
        """[N, D]: the frozen backbone's features of the evaluation view, at unit length."""
        return self._context.features()

    def captions(self, k: int, rewrite: Rewrite | None = None) -> Retrieved:
        """Each image's k nearest captions under a frozen CLIP, whatever the run's own backbone:
        their `texts`, and their `vectors` of shape [N, k, D]. Declare `captions_per_image`.

        With `rewrite`, the search is among what that function makes of each line of the corpus.
        It leaves a line out by returning a blank.
        """
        return self._context.captions(self._corpus, k, rewrite)

    @property
    def caption_source(self) -> tuple[str, str]:
        """The names of the corpus and of the model that retrieves from it."""
        return self._corpus.name, self._context.retrieval_backbone.name

    def text_tower(self, blocks: int = 1, projection: bool = True) -> TextTower:
        """CLIP's text encoder, to keep and train. Declare `uses_text_tower = True`."""
        if not self._context.has_text_tower:
            raise GcdbenchError("A method must declare `uses_text_tower = True` to get one.")
        return TextTower(self._context.text_encoder, blocks, projection)

    @property
    def _corpus(self) -> Corpus:
        if self._context.corpus is None:
            raise GcdbenchError("A method must declare `captions_per_image` to retrieve captions.")
        return self._context.corpus
