"""Wen, Zhao and Qi. Parametric Classification for Generalized Category Discovery: A Baseline
Study. ICCV 2023."""

import math
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gcdbench.plugin import (
    Assignment,
    Batch,
    Cosine,
    Setup,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    losses,
    mlp,
    sgd,
    unit,
)

STUDENT_TEMPERATURE = 0.1
FIRST_TEACHER_TEMPERATURE, TEACHER_TEMPERATURE = 0.07, 0.04
PUBLISHED: dict[str | None, dict[str, Any]] = {
    "cifar100": {"entropy_weight": 4.0},
    "cub": {"entropy_weight": 2.0},
    "imagenet1k": {"lr": 0.8, "batches_per_step": 8},  # Eight GPUs, each with its own losses.
}


class SimGcdSettings(TrainingSettings):
    supervised_weight: Share = 0.35
    entropy_weight: NonNegativeFloat = 1.0
    teacher_warmup: NonNegativeInt = 30  # In epochs.
    classifier_input: Literal["backbone", "projector"] = "backbone"
    joint_training: bool = True  # Whether the classifier's gradient reaches its input.
    batches_per_step: PositiveInt = 1


class SimGcd(TrainedMethod):
    """GCD with a self-distilled classifier (Wen et al., 2023)."""

    name = "simgcd"
    replayable = True
    teacher_temperatures = FIRST_TEACHER_TEMPERATURE, TEACHER_TEMPERATURE
    settings: SimGcdSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return PUBLISHED.get(setup.dataset, {})

    def build(self) -> None:
        self.k = self.class_count()
        self.projector = mlp(self.encoder.width)
        reads_backbone = self.settings.classifier_input == "backbone"
        self.prototypes = Cosine(self.encoder.width if reads_backbone else 256, self.k)

    def stages(self) -> list[Stage]:
        return [self.stage(optimiser=sgd(self.settings.weight_decay, decay_vectors=False))]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.terms(self.encoder(batch.views), batch)

    def terms(self, h: Tensor, batch: Batch) -> dict[str, Tensor]:
        """The whole loss on the backbone's features."""
        s, z = self.settings, unit(self.projector(h))
        read = h if s.classifier_input == "backbone" else z
        cosines = self.prototypes(read if s.joint_training else read.detach())
        terms = self.classifier_terms(cosines, batch) | self.added_terms(h, cosines, batch)
        return losses.gcd_terms(z, batch.labels, s.supervised_weight) | terms

    def added_terms(self, h: Tensor, cosines: Tensor, batch: Batch) -> dict[str, Tensor]:
        """A subclass's own terms, from the features and the classifier's [2B, K] cosines."""
        return {}

    def classifier_terms(self, cosines: Tensor, batch: Batch) -> dict[str, Tensor]:
        s, student = self.settings, cosines / STUDENT_TEMPERATURE
        teacher = self.targets(cosines.detach(), batch)
        distillation = F.cross_entropy(student, losses.other_view(teacher))
        usage = student.softmax(1).mean(0)
        missing_entropy = math.log(self.k) + (usage * usage.log()).sum()
        return {
            "distillation": (1 - s.supervised_weight) * distillation,
            "entropy": (1 - s.supervised_weight) * (s.entropy_weight * missing_entropy),
            "labelled": s.supervised_weight * losses.labelled_cross_entropy(student, batch.labels),
        }

    def targets(self, cosines: Tensor, batch: Batch) -> Tensor:
        """What each row teaches the other view of its image."""
        return (cosines / self.teacher_temperature(batch.epoch.number)).softmax(1)

    def teacher_temperature(self, epoch: float) -> float:
        last = self.settings.teacher_warmup - 1
        warmed = min(epoch / last, 1) if last > 0 else 1
        first, final = self.teacher_temperatures
        return first + (final - first) * warmed

    def embed(self) -> Tensor:
        """What the classifier reads."""
        h = self.encoder.embed()
        return unit(h if self.settings.classifier_input == "backbone" else self.projector(h))

    def assign(self) -> Assignment:
        clusters = self.best_classes(self.prototypes(self.embed()))
        return Assignment(clusters, unit(self.encoder.embed()), self.k)

    def predict(self, features: Tensor) -> Tensor:
        return self.prototypes(features).argmax(1)
