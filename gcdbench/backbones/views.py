"""Views of images. A view is a pure function of an image's content and the view's number.

That is what lets views be cached, shared between runs and drawn again after a restart.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from gcdbench.provenance.plugin_code import OwnCode
from gcdbench.storage.files import fingerprint

TRIAL_DRAWS = 200

Transform = Callable[[Image.Image, int, np.random.Generator], Image.Image]


@dataclass(frozen=True)
class Augment:
    """Resize, crop and flip. `transform(image, size, rng)` replaces the resize: it returns an RGB
    image of at least size x size, and takes all its randomness from `rng`. `statistics` are a
    mean and a deviation for each channel, which normalise the pixels in place of the backbone's."""

    random_crop: bool = True
    flip_probability: float = 0.5
    transform: Transform | None = None
    statistics: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    @property
    def is_random(self) -> bool:
        return self.random_crop or 0 < self.flip_probability < 1 or self.transform is not None

    @cached_property
    def identity(self) -> tuple[object, ...]:
        effect = self.transform and _effect(self.transform)
        return self.random_crop, self.flip_probability, effect, *(self.statistics or ())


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
    """Row r is view `numbers[r]` of image `images[r]`. Only `reusable` views are worth caching.

    Where the rows differ in their augmentation, row r has `augment[kinds[r]]`.
    """

    images: NDArray[np.int64]
    numbers: NDArray[np.int64]
    augment: Augment | tuple[Augment, ...]
    reusable: bool
    kinds: NDArray[np.int64] | None = None

    @classmethod
    def centred(cls, images: NDArray[np.int64]) -> "Views":
        """The evaluation view of these images: resized, and cropped at the centre."""
        return Views(images, np.zeros_like(images), CENTRE, reusable=True)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Views":
        kinds = None if self.kinds is None else self.kinds[rows]
        return Views(self.images[rows], self.numbers[rows], self.augment, self.reusable, kinds)


@dataclass(frozen=True)
class StepViews(Views):
    """The views of one step. They keep their tokens, which every encoder and slice then shares."""

    tokens: dict[Hashable, Tensor] = field(default_factory=dict, repr=False)
    whole: tuple["StepViews", slice] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, views: Views, whole: tuple["StepViews", slice] | None = None) -> "StepViews":
        return cls(
            views.images, views.numbers, views.augment, views.reusable, views.kinds, {}, whole
        )

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> Views:
        part = super().__getitem__(rows)
        return self.of(part, (self, rows)) if isinstance(rows, slice) else part

    def tokens_at(self, cut: Hashable, load: Callable[[Views], Tensor]) -> Tensor:
        if self.whole:
            return self.whole[0].tokens_at(cut, load)[self.whole[1]]
        if cut not in self.tokens:
            self.tokens[cut] = load(self)
        return self.tokens[cut]


class Alike(NamedTuple):
    """Views with one augmentation, which is what loaders and stores take."""

    images: NDArray[np.int64]
    numbers: NDArray[np.int64]
    augment: Augment
    reusable: bool

    def pick(self, rows: slice | NDArray[np.int64]) -> "Alike":
        return self._replace(images=self.images[rows], numbers=self.numbers[rows])

    @property
    def identity(self) -> Hashable:
        return hash((self.images.tobytes(), self.numbers.tobytes(), self.augment))


def by_augment(views: Views) -> Iterator[tuple[slice | NDArray[np.int64], Alike]]:
    """Each augmentation's rows."""
    if isinstance(views.augment, Augment):
        yield slice(None), Alike(views.images, views.numbers, views.augment, views.reusable)
        return
    for kind, augment in enumerate(views.augment):
        if len(rows := np.flatnonzero(views.kinds == kind)):
            reusable = views.reusable or not augment.is_random
            yield rows, Alike(views.images[rows], views.numbers[rows], augment, reusable)
