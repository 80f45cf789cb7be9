"""An example that starts from a trained SimGCD, and samples by what it finds each epoch."""

import numpy as np
from torch import Tensor

from gcdbench.plugin import (
    Assignment,
    Batch,
    Cosine,
    Epoch,
    Stage,
    TrainedMethod,
    TrainingSettings,
    losses,
    samplers,
)


class SelfTrainingSettings(TrainingSettings):
    epochs: int = 20
    lr: float = 0.01


class SelfTraining(TrainedMethod):
    """SimGCD's classifier, trained on with its own guesses, each cluster as often as any other."""

    name = "self-training"
    starts_from = "simgcd"
    replayable = True
    settings: SelfTrainingSettings

    def build(self) -> None:
        self.k = self.class_count()
        self.prototypes = Cosine(self.encoder.width, self.k)  # SimGCD's name, so it gets SimGCD's.

    def stages(self) -> list[Stage]:
        return [self.stage(before_epoch=self.guess, sampler=self.by_cluster)]

    def guess(self, epoch: Epoch) -> None:
        self.guesses = self.task.labels.where(self.task.labelled_mask, self.assign().clusters)

    def by_cluster(
        self, labelled: samplers.Mask, size: int, rng: np.random.Generator
    ) -> samplers.Batches:
        guesses = self.guesses.cpu().numpy()
        return samplers.weighted(1 / np.bincount(guesses)[guesses], size, rng)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.prototypes(self.encoder(batch.views)) / 0.1
        return losses.labelled_cross_entropy(logits, self.guesses[batch.positions])

    def assign(self) -> Assignment:
        features = self.embed()
        return Assignment(self.best_classes(self.prototypes(features)), features, self.k)

    def predict(self, features: Tensor) -> Tensor:
        return self.prototypes(features).argmax(1)
