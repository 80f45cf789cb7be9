"""Cao et al. Solving the Catastrophic Forgetting Problem in Generalized Category Discovery.
CVPR 2024."""

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from gcdbench.plugin import Batch, Setup, Share
from gcdbench_methods.simgcd import STUDENT_TEMPERATURE, SimGcd, SimGcdSettings

SHARP_TEMPERATURE = 0.05
PRIOR_MOMENTUM = 0.999
FOUR_GPUS = {"lr": 0.8, "batch_size": 256, "batches_per_step": 4}  # Each with its own losses.
PUBLISHED: dict[str | None, dict[str, Any]] = {
    "cifar10": {"threshold": 0.95},
    "cifar100": {"threshold": 0.85, "entropy_weight": 2.0},
    "imagenet100": {"threshold": 0.8},
    "imagenet1k": {"ler_weight": 1.0, "prior_weight": 0.0, **FOUR_GPUS},
    "cub": {"entropy_weight": 2.0},
    "scars": {"threshold": 0.85},
    "aircraft": {"threshold": 0.9},
}


class LegoGcdSettings(SimGcdSettings):
    ler_weight: NonNegativeFloat = 2.0
    threshold: Share = 0.7
    prior_weight: NonNegativeFloat = 0.4
    dkl: Literal["official", "kl", "off"] = "official"


class LegoGcd(SimGcd):
    """SimGCD that holds on to the known classes (Cao et al., 2024)."""

    name = "legogcd"
    replayable = True
    settings: LegoGcdSettings
    prior: Tensor

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return PUBLISHED.get(setup.dataset, {})

    def build(self) -> None:
        super().build()
        self.register_buffer("prior", torch.full((self.k,), 1 / self.k))

    def added_terms(self, h: Tensor, cosines: Tensor, batch: Batch) -> dict[str, Tensor]:
        s, student = self.settings, cosines / STUDENT_TEMPERATURE
        p = student.softmax(1)
        chosen = self.seems_known(p.detach()) & (batch.labels < 0)
        self.log("chosen", chosen)
        terms = {"ler": s.ler_weight * self.local_entropy(cosines, chosen)}
        if s.dkl != "off":
            # The official code applies a second softmax to the probabilities.
            logs = (p if s.dkl == "official" else student).log_softmax(1)
            first, second = logs.chunk(2)
            divergence = (p[: len(first)] * (first - second)).sum(1).mean()
            terms["dkl"] = (1 - s.supervised_weight) * divergence
        if s.prior_weight:  # Without this state, several devices can share a run.
            self.prior.lerp_(cosines.detach().softmax(1).mean(0), 1 - PRIOR_MOMENTUM)
        return terms

    def seems_known(self, p: Tensor) -> Tensor:
        """Whether each row is surely of a known class that is open to unlabelled images."""
        task, (confidence, guess) = self.task, p.max(1)
        is_known = (guess >= task.first_open_class) & (guess < task.num_known)
        return is_known & (confidence >= self.settings.threshold)

    def local_entropy(self, cosines: Tensor, chosen: Tensor) -> Tensor:
        """LER. The target keeps its gradient, and rows that are not chosen count as zeros."""
        sharp = cosines / SHARP_TEMPERATURE
        shifted = sharp + self.settings.prior_weight * self.prior.log()
        return (F.cross_entropy(shifted, sharp.softmax(1), reduction="none") * chosen).mean()
