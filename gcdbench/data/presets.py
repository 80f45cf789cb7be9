"""How much of the published recipe a run follows. A preset means the same on every machine."""

import math
from dataclasses import dataclass, replace

from gcdbench.data.catalogue import DIGITS
from gcdbench.data.dataset import Dataset, Images
from gcdbench.errors import unknown

DIGITS_CAPTIONS = 2000


@dataclass(frozen=True)
class Preset:
    name: str
    images: int | None = None  # Subsample the split to about this many.
    resolution: int | None = None  # For the backbones that bear less than their own.
    views: int | None = None  # The size of the view bank. None draws every view afresh.
    least_steps: int | None = None  # None keeps the published schedule.
    banked_epoch_share: float = 0.2
    corpus: str = "coco"
    caption_limit: int | None = None

    def epochs(self, published: int, steps_per_epoch: int, banked: bool) -> int:
        """The one rule that shortens every stage of every method: the fewest epochs that make
        `least_steps` steps, or `banked_epoch_share` of them all if a view bank serves them."""
        if self.least_steps is None:
            return published
        enough = math.ceil(self.least_steps / steps_per_epoch)
        cheap = round(published * self.banked_epoch_share) if banked else 0
        return min(published, max(enough, cheap))


PRESETS = {
    preset.name: preset
    for preset in (
        Preset("paper"),
        Preset("fast", views=4),
        Preset("quick", images=2000, resolution=112, views=4, least_steps=150, corpus="wordnet"),
    )
}


def find_preset(name: str, dataset: Dataset) -> Preset:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    preset = PRESETS[name]
    if name != "quick":
        return preset
    if dataset.name == DIGITS:  # The first thing that anyone runs, so it has to take minutes.
        return replace(
            preset, images=300, resolution=32, least_steps=60, caption_limit=DIGITS_CAPTIONS
        )
    is_small = isinstance(dataset.items, Images) and dataset.items.side
    return replace(preset, resolution=64) if is_small else preset
