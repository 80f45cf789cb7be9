"""Wen, Zhao and Qi. Parametric Classification for Generalized Category Discovery: A Baseline
Study. ICCV 2023."""

import math
from typing import Any, Literal

import torch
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
        s = self.settings
        optimiser = sgd(s.weight_decay, decay_vectors=False)
        return [self.stage(optimiser=optimiser, batches_per_step=s.batches_per_step)]

    def loss(self, batch: Batch) -> Tensor:
        s = self.settings
        h = self.encoder(batch.views)
        z = unit(self.projector(h))
        read = h if s.classifier_input == "backbone" else z
        cosines = self.prototypes(read if s.joint_training else read.detach())

        student = cosines / STUDENT_TEMPERATURE
        teacher = (cosines.detach() / self.teacher_temperature(batch.epoch.number)).softmax(1)
        distillation = F.cross_entropy(student, losses.other_view(teacher))
        usage = student.softmax(1).mean(0)
        missing_entropy = math.log(self.k) + (usage * usage.log()).sum()
        return (
            losses.gcd_loss(z, batch.labels, s.supervised_weight)
            + (1 - s.supervised_weight) * (distillation + s.entropy_weight * missing_entropy)
            + s.supervised_weight * losses.labelled_cross_entropy(student, batch.labels)
        )

    def teacher_temperature(self, epoch: float) -> float:
        last = self.settings.teacher_warmup - 1
        warmed = min(epoch / last, 1) if last > 0 else 1
        return (
            FIRST_TEACHER_TEMPERATURE + (TEACHER_TEMPERATURE - FIRST_TEACHER_TEMPERATURE) * warmed
        )

    def assign(self) -> Assignment:
        h, task = self.encoder.embed(), self.task
        reads_backbone = self.settings.classifier_input == "backbone"
        cosines = self.prototypes(h if reads_backbone else self.projector(h))
        if task.only_new:
            cosines[~task.labelled_mask, : task.num_known] = -torch.inf
        return Assignment(cosines.argmax(1), unit(h), self.k)
