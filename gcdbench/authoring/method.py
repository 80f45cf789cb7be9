"""The base classes of a method plugin."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, get_type_hints

import torch
from torch import Tensor, nn

from gcdbench.authoring.settings import Settings, Setup, TrainingSettings
from gcdbench.authoring.stage import Batch, Loss, Stage
from gcdbench.authoring.task import Task
from gcdbench.backbones.encoder import Encoder
from gcdbench.backbones.tuning import Tuning
from gcdbench.data.corpora import Rewrite
from gcdbench.errors import GcdbenchError
from gcdbench.parts.centres import Centres
from gcdbench.parts.class_count import brent_class_count
from gcdbench.parts.heads import unit
from gcdbench.parts.kmeans import kmeans, semi_supervised_kmeans
from gcdbench.parts.optimisers import cosine, sgd
from gcdbench.provenance.plugin_code import Code


@dataclass(frozen=True)
class Assignment:
    """A method's answer.

    - `clusters`: [N] whole numbers, from 0. Only those of unlabelled images are scored. The others
      tell which cluster stands for which known class, so they may simply repeat the labels.
    - `features`: [N, D], for pictures and the Calinski-Harabasz index.
    - `k`: the number of classes, if it was estimated.
    - `alternatives`: the answers that the method chose among. Their mean score is recorded too.
    """

    clusters: Tensor
    features: Tensor | None = None
    k: int | None = None
    alternatives: list[Tensor] = field(default_factory=list)


class Method(nn.Module):
    """A method on frozen features. Give it a `name`, annotate `settings`, and write `assign`.

    It may set these class attributes:

    - `version`: raise it to mark a new recipe.
    - `backbone`: its default one.
    - `corpus`: the name of its default captions, in place of the preset's.
    - `needs_images`: it cannot run on a file of features.
    - `reads_class_names`, `uses_text_tower`: extra knowledge from `self.task`. Tables show it.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    backbone: ClassVar[str] = "dino"
    corpus: ClassVar[str | None] = None
    needs_images: ClassVar[bool] = False
    reads_class_names: ClassVar[bool] = False
    uses_text_tower: ClassVar[bool] = False
    settings: Settings
    _code: ClassVar[Code]  # Set by the registry.
    _settings_type: ClassVar[type[Settings]]

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self._logged: list[tuple[str, Tensor | float]] = []
        self._fitted: Centres | None = None

    def assign(self) -> Assignment | Tensor:
        """The cluster of every image. Runs in eval mode, without gradient."""
        raise NotImplementedError(f"{type(self).__name__} does not define assign().")

    def predict(self, features: Tensor) -> Tensor:
        """The clusters of images that it never trained on, from their `embed()`. By default, the
        one whose images have the nearest mean."""
        if self._fitted is None:
            raise GcdbenchError("The default `predict` needs the clusters of a finished `assign`.")
        return self._fitted.nearest(features)

    def log(self, name: str, value: Tensor | float) -> None:
        """Record a number: as its mean over each epoch during training, and once from `assign`."""
        self._logged.append((name, value.detach() if isinstance(value, Tensor) else value))

    @classmethod
    def settings_type(cls) -> type[Settings]:
        """The class that `settings` is annotated with."""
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

    def captions_per_image(self) -> int | Mapping[Rewrite, int]:
        """The k of its `task.captions(k)`, or 0 if it uses no captions. If it calls
        `task.captions(k, rewrite)`, the k for each `rewrite`."""
        return 0

    def embed(self) -> Tensor:
        """[N, D]: its features of the evaluation view, at unit length. They are what a saved model,
        `export` and `--assign` give."""
        return self.task.features()

    def class_count(self, features: Tensor | None = None) -> int:
        """The granted K, or else GCD's estimate on `features` (by default, frozen ones)."""
        task = self.task
        return task.num_classes or brent_class_count(
            task.features() if features is None else features,
            task.labels,
            task.fewest_classes,
            self.settings.max_k,
            task.seed,
        )

    def cluster(
        self, features: Tensor, anchored: bool = True, k: int | None = None, **options: int
    ) -> Assignment:
        """Semi-supervised k-means with these `options`. It is plain k-means on the unlabelled
        images without `anchored`, and whenever those are all new."""
        task, k = self.task, k or self.class_count(features)
        if anchored and not task.only_new:
            found = semi_supervised_kmeans(features, task.labels, k, task.seed, **options)
            return Assignment(found.clusters, features, k)
        if task.only_new:
            return self.cluster_apart(
                features, k, lambda rows, n: kmeans(rows, n, task.seed).clusters
            )
        found = kmeans(features[~task.labelled_mask], k, task.seed)
        clusters = torch.cdist(features, found.centres).argmin(1)
        return Assignment(clusters.masked_scatter(~task.labelled_mask, found.clusters), features, k)

    def cluster_apart(
        self, features: Tensor, k: int, group: Callable[[Tensor, int], Any]
    ) -> Assignment:
        """Labelled images keep their labels, and `group(rows, count)` divides the others among the
        classes that are open to them."""
        task, first = self.task, self.task.first_open_class
        found = torch.as_tensor(group(features[~task.labelled_mask], k - first), device=task.device)
        return Assignment(
            task.labels.masked_scatter(~task.labelled_mask, found + first), features, k
        )

    def best_classes(self, scores: Tensor) -> Tensor:
        """[N]: for scores of shape [N, K], each image's best class of those that are open to it."""
        first = self.task.first_open_class
        return scores.argmax(1).where(self.task.labelled_mask, scores[:, first:].argmax(1) + first)


class TrainedMethod(Method):
    """A method that trains. Write `build` and `loss`; the harness owns the loop.

    A checkpoint and a saved model hold `state_dict()`, so anything else that outlives an epoch must
    be a registered buffer. It may set these class attributes too:

    - `starts_from`: the name of a method whose trained weights it begins with. That run comes
      first, with the same data, backbone and seed, unless it is already saved.
    - `replayable`: its losses are pure tensor code, so a GPU may record one step and replay it for
      the rest of the epoch. They read no host array and no `batch.step`, never wait for a value,
      and change state only in place, in buffers. A subclass has to declare it again.
    - `after_training`: the names of settings that neither `build` nor training reads, and
      `"captions"` if they read none. Runs that differ only in these train once. A subclass has to
      declare it again.
    - `always_record_curve`: score every epoch, as `--curve` does.
    """

    needs_images = True
    starts_from: ClassVar[str | None] = None
    replayable: ClassVar[bool] = False
    after_training: ClassVar[tuple[str, ...]] = ()
    always_record_curve: ClassVar[bool] = False
    settings: TrainingSettings
    encoder: Encoder  # Set before `build`, if there is any stage.

    def build(self) -> None:
        """Create the heads, for features of `self.encoder.width`."""

    def loss(self, batch: Batch) -> Loss:
        """A loss, or a dictionary of named terms that are added up. None skips the batch."""
        raise NotImplementedError(f"{type(self).__name__} does not define loss().")

    def assign(self) -> Assignment | Tensor:
        """By default, `self.cluster(self.embed())`."""
        return self.cluster(self.embed())

    def tuning(self) -> Tuning:
        """What it trains and reads in the backbone. By default, the last `trained_blocks`."""
        return Tuning(blocks=self.settings.trained_blocks)

    def stages(self) -> list[Stage]:
        """Its phases of training. Called before `build` too, to plan the run."""
        return [self.stage()]

    def stage(self, length: str = "epochs", warmup: int = 0, **changes: Any) -> Stage:
        """GCD's recipe with this method's settings and loss, and any field of `Stage` changed."""
        s = self.settings
        usual = Stage(
            self.loss,
            sgd(s.weight_decay),
            cosine(s.lr, s.lr * s.final_lr_share, getattr(s, length), warmup),
            s.batch_size,
            length,
            batches_per_step=s.batches_per_step,
            replayable=vars(type(self)).get("replayable", False),
        )
        return replace(usual, **changes)

    def inherit(self, state: dict[str, Tensor]) -> None:
        """Called after `build` with the weights of the run that it `starts_from`. By default, it
        takes all of the encoder's, and every other whose name it has too."""
        own, state = self.state_dict(), _count_blocks_from_the_end(state, len(self.encoder.blocks))
        lost = [key for key in state if key.startswith("encoder.") and key not in own]
        if misfits := lost + [k for k in state if k in own and own[k].shape != state[k].shape]:
            raise GcdbenchError(f"{self.name} has no place for {misfits[0]} of {self.starts_from}.")
        self.load_state_dict(state, strict=False)

    def embed(self) -> Tensor:
        """By default, the encoder's."""
        return unit(self.encoder.embed()) if hasattr(self, "encoder") else super().embed()


def take_logged(method: Method) -> list[tuple[str, Tensor | float]]:
    """What it has logged since the last call."""
    logged = method._logged[:]
    method._logged.clear()
    return logged


def give_centres(method: Method, centres: Centres) -> None:
    method._fitted = centres


def _count_blocks_from_the_end(state: dict[str, Tensor], blocks: int) -> dict[str, Tensor]:
    """Rename a state's trained blocks for an encoder that trains this many."""
    pattern = re.compile(r"(?<=^encoder\.blocks\.)\d+")
    theirs = len({found[0] for key in state if (found := pattern.search(key))})
    return {pattern.sub(lambda n: str(int(n[0]) + blocks - theirs), k): v for k, v in state.items()}
