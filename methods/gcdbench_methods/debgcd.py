"""Liu and Han. DebGCD: Debiased Learning with Distribution Guidance for Generalized Category
Discovery. ICLR 2025."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.plugin import Batch, Cosine, Setup, Share, losses, mlp
from gcdbench_methods.simgcd import STUDENT_TEMPERATURE, SimGcd, SimGcdSettings

DETECTOR_ENTROPY_WEIGHT = 0.1
DOUBLE_BATCH = {"batch_size": 256, "lr": 0.2}
LIGHT_HEADS = {"detector_weight": 0.001, "debias_weight": 0.5}
PUBLISHED: dict[str | None, dict[str, Any]] = {
    "cifar10": {"threshold": 0.9, "detector_weight": 0.01},
    "cifar100": {"threshold": 0.55, "entropy_weight": 4.0, **LIGHT_HEADS, **DOUBLE_BATCH},
    "cub": {"threshold": 0.65, "entropy_weight": 2.0, "debias_weight": 4.0, "trained_blocks": 2},
    "scars": {"threshold": 0.7, "trained_blocks": 2},
    "aircraft": {"detector_weight": 0.01, "trained_blocks": 2},
}


class DebGcdSettings(SimGcdSettings):
    debias_weight: NonNegativeFloat = 2.0
    detector_weight: NonNegativeFloat = 0.005
    guidance: bool = True  # Whether the detector's certainty weighs each pseudo-label.
    threshold: Share = 0.85


class DebGcd(SimGcd):
    """SimGCD with hard pseudo-labels, guided by a novelty detector (Liu and Han, 2025)."""

    name = "debgcd"
    replayable = True
    settings: DebGcdSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return PUBLISHED.get(setup.dataset, {})

    def build(self) -> None:
        """Both new heads only shape the backbone. SimGCD's classifier gives the answer."""
        super().build()
        width = self.encoder.width
        self.debiased = Cosine(width, self.k)
        self.detector = nn.Sequential(mlp(width, layers=5), Cosine(256, 2 * self.task.num_known))

    def added_terms(self, h: Tensor, cosines: Tensor, batch: Batch) -> dict[str, Tensor]:
        s, labels = self.settings, batch.labels
        # [2B, 2, known classes]: the probabilities that a row is not, and is, of each.
        verdicts = (self.detector(h) / STUDENT_TEMPERATURE).unflatten(1, (2, -1)).softmax(1)
        certainty = (1 - 2 * verdicts.detach()[:, 1].amax(1)).abs() if s.guidance else 1

        confidence, guess = (cosines.detach() / STUDENT_TEMPERATURE).softmax(1).max(1)
        is_sure, logits = confidence >= s.threshold, self.debiased(h) / STUDENT_TEMPERATURE
        each = F.cross_entropy(logits, labels.where(labels >= 0, guess), reduction="none")
        supervised = losses.masked_mean(each, labels >= 0)
        guessed = losses.masked_mean(each * is_sure * certainty, labels < 0)
        self.log("chosen", is_sure & (labels < 0))
        return {
            "detector": s.detector_weight * detector_loss(verdicts, labels),
            "debiased": s.debias_weight * (supervised + guessed) / 2,
        }


def detector_loss(verdicts: Tensor, labels: Tensor) -> Tensor:
    """A labelled row must be accepted by its class, and refused by the keenest other. Unlabelled
    rows must get firm verdicts that agree between their views."""
    surprise = -(verdicts + 1e-8).log()
    is_own = labels[:, None] == torch.arange(verdicts.shape[2], device=labels.device)
    one_vs_all = (surprise[:, 1] * is_own).sum(1) + (surprise[:, 0] * ~is_own).amax(1)
    entropy = (verdicts * surprise).sum(1).mean(1)
    disagreement = (verdicts - losses.other_view(verdicts)).square().sum((1, 2))
    unsupervised = DETECTOR_ENTROPY_WEIGHT * entropy + disagreement
    supervised = losses.masked_mean(one_vs_all, labels >= 0)
    return supervised + losses.masked_mean(unsupervised, labels < 0)
