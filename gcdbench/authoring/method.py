"""The base classes of a method plugin."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, get_type_hints

import torch
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from torch import Tensor, nn

from gcdbench.authoring.stage import Batch, Stage
from gcdbench.authoring.task import Task
from gcdbench.backbones.encoder import Encoder, Tuning
from gcdbench.parts.class_count import brent_class_count
from gcdbench.parts.heads import unit
from gcdbench.parts.kmeans import kmeans, semi_supervised_kmeans
from gcdbench.parts.optimisers import cosine, sgd
from gcdbench.provenance.plugin_code import Code

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """What `--set` can change. Each field needs a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_k: PositiveInt = 1000  # Where the search of `--k estimate` ends.


class TrainingSettings(Settings):
    """The defaults are GCD's recipe, which most later methods keep."""

    epochs: NonNegativeInt = 200
    batch_size: Annotated[int, Field(ge=2)] = 128
    lr: PositiveFloat = 0.1
    final_lr_share: Share = 0.001
    weight_decay: NonNegativeFloat = 5e-5
    trained_blocks: NonNegativeInt = 1


@dataclass(frozen=True)
class Setup:
    """What a method's defaults may depend on."""

    dataset: str | None  # The benchmark whose published settings apply, if there is one.
    protocol: str
    preset: str
    backbone: str
    only_new: bool
    long_tailed: bool


@dataclass(frozen=True)
class Assignment:
    """A method's answer. Only the clusters of U are scored. Those of L tell which cluster stands
    for which known class, so a method may simply repeat their labels."""

    clusters: Tensor  # [N] whole numbers, from 0.
    features: Tensor | None = None  # [N, D], for pictures and the Calinski-Harabasz index.
    k: int | None = None  # The number of classes, if it was estimated.
    alternatives: list[Tensor] = field(default_factory=list)  # Their mean ALL is recorded too.


class Method(nn.Module):
    """A method on frozen features. Give it a `name`, annotate `settings`, and write `assign`."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    backbone: ClassVar[str] = "dino"  # Unless the run names another.
    needs_images: ClassVar[bool] = False
    settings: Settings
    _code: ClassVar[Code]  # Set by the registry.
    _settings_type: ClassVar[type[Settings]]

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__()
        self.task, self.settings = task, settings

    def assign(self) -> Assignment | Tensor:
        """The cluster of every image. Runs in eval mode, without gradient."""
        raise NotImplementedError(f"{type(self).__name__} does not define assign().")

    @classmethod
    def settings_type(cls) -> type[Settings]:
        if "_settings_type" not in vars(cls):  # Its module can be found only while it is active.
            cls._settings_type = get_type_hints(cls)["settings"]
        return cls._settings_type

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        """Settings that differ from their fields' defaults here, such as per-dataset ones."""
        return {}

    @classmethod
    def refusal(cls, setup: Setup) -> str | None:
        """Why the method cannot run in this setup, if it cannot."""
        return None

    def notes(self) -> list[str]:
        """What a reader of the table must know, in a few words each."""
        return []

    def captions_per_image(self) -> int:
        """The k of its `task.captions(k)`, or 0 if it uses no captions."""
        return 0

    def embed(self) -> Tensor:
        """[N, D]: unit features of the evaluation view."""
        return self.task.features()

    def class_count(self, features: Tensor | None = None) -> int:
        """The granted K, or else GCD's estimate on `features` (by default, frozen ones)."""
        task = self.task
        return task.num_classes or brent_class_count(
            task.features() if features is None else features,
            task.labels,
            task.num_known + task.only_new,
            self.settings.max_k,
            task.seed,
        )

    def cluster(
        self, features: Tensor, anchored: bool = True, k: int | None = None, **options: int
    ) -> Assignment:
        """Semi-supervised k-means with these `options`. It is plain k-means on U alone without
        `anchored`, and whenever U holds only new classes."""
        task, k = self.task, k or self.class_count(features)
        if anchored and not task.only_new:
            found = semi_supervised_kmeans(features, task.labels, k, task.seed, **options)
            return Assignment(found.clusters, features, k)
        first_new = task.num_known if task.only_new else 0
        found = kmeans(features[~task.labelled_mask], k - first_new, task.seed)
        of_labelled = (
            task.labels if task.only_new else torch.cdist(features, found.centres).argmin(1)
        )
        clusters = of_labelled.masked_scatter(~task.labelled_mask, found.clusters + first_new)
        return Assignment(clusters, features, k)


class TrainedMethod(Method):
    """A method that trains. Write `build` and `loss`; the harness owns the loop.

    A checkpoint holds `state_dict()`. Anything else that outlives an epoch must be a buffer.
    """

    needs_images = True
    always_record_curve: ClassVar[bool] = False
    settings: TrainingSettings
    encoder: Encoder  # Set before `build`, if there is any stage.

    def build(self) -> None:
        """Create the heads, for features of `self.encoder.width`."""

    def loss(self, batch: Batch) -> Tensor | None:
        raise NotImplementedError(f"{type(self).__name__} does not define loss().")

    def assign(self) -> Assignment | Tensor:
        return self.cluster(self.embed())

    def tuning(self) -> Tuning:
        return Tuning(blocks=self.settings.trained_blocks)

    def stages(self) -> list[Stage]:
        """Called before `build`, to plan the run."""
        return [self.stage()]

    def stage(self, length: str = "epochs", warmup: int = 0, **changes: Any) -> Stage:
        """GCD's recipe with this method's settings and loss, and any field of `Stage` changed."""
        s = self.settings
        schedule = cosine(s.lr, s.lr * s.final_lr_share, getattr(s, length), warmup)
        return replace(
            Stage(self.loss, sgd(s.weight_decay), schedule, s.batch_size, length), **changes
        )

    def embed(self) -> Tensor:
        return unit(self.encoder.embed()) if hasattr(self, "encoder") else super().embed()
