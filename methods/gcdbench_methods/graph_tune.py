"""Our own method. It clusters as graph-gcd does, trains the last block briefly on the surest
labels, and clusters again. It reads one view of each image, so the frozen trunk runs once."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gcdbench.plugin import (
    CENTRE,
    Assignment,
    Batch,
    Cosine,
    Draw,
    Epoch,
    Group,
    Setup,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    adamw,
    samplers,
    unit,
)
from gcdbench_methods._graph_clustering import NOTES, GraphClustering, GraphSettings

CLASSIFIER_LR, CLASSIFIER_TEMPERATURE, WARMUP_STEPS = 1e-3, 0.1, 5
FEW_CLASSES, MANY_CLASSES = 20, 50


class GraphTuneSettings(GraphSettings, TrainingSettings):
    epochs: NonNegativeInt = 1  # Each begins with new labels.
    lr: PositiveFloat = 3e-4
    final_lr_share: Share = 0.0
    least_lr_share: Share = 0.3  # The rate falls with the share of real labels, down to this.
    sure_share: Share = 0.1
    # In an epoch, for each real label. Long training on guesses alone distorts the features.
    draws: PositiveFloat = 3.75
    least_steps: PositiveInt = 80
    vote_again: bool = True  # Without it, later clusterings only refine the one before.


class GraphTune(TrainedMethod):
    """graph-gcd, with the last block trained on its surest labels (ours)."""

    name = "graph-tune"
    replayable = True
    settings: GraphTuneSettings
    guesses: Tensor
    sure_images: NDArray[np.int64] | None = None

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        # Where U is all new, training on little but L can draw the features away from it.
        chosen: dict[str, Any] = {"sure_share": 1.0} if setup.only_new else {}
        if setup.classes and setup.classes < FEW_CLASSES:  # Training then loses more than it gains.
            chosen["epochs"] = 0
        return chosen

    def notes(self) -> list[str]:
        return [*NOTES] + ["untrained"] * (not self.settings.epochs)

    def build(self) -> None:
        self.k = self.task.num_classes or self.untrained.k
        self.classifier = Cosine(self.encoder.width, self.k)
        self.register_buffer("guesses", torch.full_like(self.task.labels, -1))

    @cached_property
    def untrained(self) -> GraphClustering:
        """An estimate of K and the first labels share it."""
        return GraphClustering(self.embed(), self.task, self.settings)

    def started(self) -> tuple[GraphClustering, Tensor]:
        """The clustering of the features as they are now, and its first soft labels."""
        if self.guesses[0] < 0:
            clustering = self.untrained
            del self.untrained  # It holds several copies of the features.
            return clustering, clustering.voted()
        clustering = GraphClustering(self.embed(), self.task, self.settings, self.k)
        if self.settings.vote_again:
            return clustering, clustering.voted()
        return clustering, F.one_hot(self.guesses, self.k).float()

    def stages(self) -> list[Stage]:
        return [
            self.stage(
                optimiser=adamw(self.settings.weight_decay),
                groups=[Group("classifier", CLASSIFIER_LR), Group("encoder", factor=self.ramp)],
                before_epoch=self.relabel,
                views_before_epoch=1,
                sampler=self.among_sure,
                views=1,
                augment=CENTRE,
            )
        ]

    def ramp(self, draw: Draw) -> float:
        """A short rise, then a straight fall over the whole stage."""
        fallen = (1 - self.settings.final_lr_share) * draw.step / draw.epoch.stage_steps
        return self.trust * min((draw.step + 1) / WARMUP_STEPS, 1) * (1 - fallen)

    def relabel(self, epoch: Epoch) -> None:
        """The block learns its labels by heart, so the doubtful ones stay out and can change."""
        clustering, start = self.started()
        features, shares = clustering.features, clustering.refined(start)[0]
        self.guesses.copy_(shares.argmax(1))
        support = clustering.graph.smooth(shares, 1).gather(1, self.guesses[:, None])[:, 0]
        is_sure = self.task.labelled_mask.clone()
        # The labels of a few classes leave the features few directions, so new ones need guesses.
        share = self.settings.sure_share ** min(1, self.k / MANY_CLASSES)
        for cluster in range(self.k):
            members = ((self.guesses == cluster) & ~self.task.labelled_mask).nonzero()[:, 0]
            ranked = members[support[members].argsort(descending=True, stable=True)]
            is_sure[ranked[: math.ceil(share * len(members))]] = True
        self.sure_images = is_sure.nonzero()[:, 0].cpu().numpy()
        real_share = float(self.task.labelled_mask.sum() / is_sure.sum())
        self.trust = max(real_share, self.settings.least_lr_share)
        sums = shares[is_sure].T @ features[is_sure]
        self.classifier.weight.copy_(unit(sums + 1e-6 * features.mean(0)))  # Some may be empty.

    def among_sure(
        self, labelled: samplers.Mask, size: int, rng: np.random.Generator
    ) -> samplers.Batches:
        s, size = self.settings, min(size, len(labelled))
        steps = max(s.least_steps, round(s.draws * int(labelled.sum()) / size))
        images = np.arange(len(labelled)) if self.sure_images is None else self.sure_images
        return list(np.resize(rng.permutation(images), (steps, size)))

    def loss(self, batch: Batch) -> Tensor:
        logits = self.classifier(self.encoder(batch.views)) / CLASSIFIER_TEMPERATURE
        return F.cross_entropy(logits, self.guesses[batch.positions])

    def assign(self) -> Assignment:
        clustering, start = self.started()
        return clustering.assignment(start)
