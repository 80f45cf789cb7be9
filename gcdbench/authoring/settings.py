"""What a user can change of a method, and what its defaults may depend on."""

from dataclasses import dataclass
from inspect import get_annotations
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """What `--set` can change, as a pydantic model. Each field needs a default. `max_k` is where
    the search of `--k estimate` ends."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_k: PositiveInt = 1000


class TrainingSettings(Settings):
    """The settings of a method that trains. The defaults are GCD's recipe, which most later methods
    keep: SGD with a rate that falls along a half cosine from `lr` to `final_lr_share` of it."""

    epochs: NonNegativeInt = 200
    batch_size: Annotated[int, Field(ge=2)] = 128
    lr: PositiveFloat = 0.1
    final_lr_share: Share = 0.001
    weight_decay: NonNegativeFloat = 5e-5
    trained_blocks: NonNegativeInt = 1
    batches_per_step: PositiveInt = 1


@dataclass(frozen=True)
class Setup:
    """What a method's defaults may depend on. `dataset` is the benchmark whose published settings
    apply, or None for a user's own data. A `language_aligned` backbone has a text encoder.
    `classes` is the K that the method is told, or None if it has to estimate it."""

    dataset: str | None
    protocol: str
    preset: str
    backbone: str
    only_new: bool
    long_tailed: bool
    language_aligned: bool = False
    classes: int | None = None


def as_stored(settings: Settings) -> dict[str, Any]:
    """A setting that the base class gained later is left out at its default, to keep ids."""
    stored = settings.model_dump(mode="json")
    declarers = [c for c in type(settings).__mro__ if "batches_per_step" in get_annotations(c)]
    if declarers == [TrainingSettings] and stored["batches_per_step"] == 1:
        del stored["batches_per_step"]
    return stored
