"""Rastegar et al. SelEx: Self-Expertise in Fine-Grained Generalized Category Discovery.
ECCV 2024."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from gcdbench.plugin import (
    Assignment,
    Batch,
    Clustering,
    Epoch,
    Setup,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    WideHead,
    kmeans,
    losses,
    samplers,
    semi_supervised_kmeans,
    unit,
)

TEMPERATURE, ITERATIONS = 0.07, 10
PUBLISHED: dict[str | None, dict[str, Any]] = {
    "cub": {"alpha": 1.0},
    "scars": {"alpha": 1.0, "trained_blocks": 3},
    "aircraft": {"alpha": 0.5},
    "herbarium19": {"alpha": 0.5, "balanced": False},
}


class SelExSettings(TrainingSettings):
    weight_decay: NonNegativeFloat = 1e-4
    trained_blocks: NonNegativeInt = 2
    supervised_weight: Share = 0.35
    alpha: Share = 0.1
    balanced: bool = True
    levels: NonNegativeInt = 10  # At most. Halving the known classes may give fewer.
    prefix_dims: bool = True
    soft_target: Literal["official", "labels"] = "official"


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean, with a finite gradient where it is zero."""
    squared = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
    return squared.clamp_min(1e-12).sqrt()


def sampler(labelled: samplers.Mask, batch_size: int, rng: np.random.Generator) -> samplers.Batches:
    return samplers.weighted(np.where(labelled, 1.0, labelled.mean()), batch_size, rng)


class SelEx(TrainedMethod):
    """Contrast over levels of pseudo-labels (Rastegar et al., 2024)."""

    name = "selex"
    replayable = True
    settings: SelExSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return {"balanced": not setup.long_tailed} | PUBLISHED.get(setup.dataset, {})

    def notes(self) -> list[str]:
        blocks = self.settings.trained_blocks
        return [f"trains {blocks} blocks"] * (blocks > 1) + [
            "balance prior"
        ] * self.settings.balanced

    def build(self) -> None:
        self.k, self.head = self.class_count(), WideHead(self.encoder.width)

    def stages(self) -> list[Stage]:
        return [self.stage(sampler=sampler, before_epoch=self.find_levels, views_before_epoch=1)]

    def find_levels(self, epoch: Epoch) -> None:
        """Cluster all images into K groups, then into half as many, and so on."""
        features, labels = unit(self.encoder.embed(epoch.views())), self.task.labels

        def cluster(anchors: Tensor, k: int) -> Clustering:
            seed = int(epoch.rng.integers(2**32))
            return semi_supervised_kmeans(features, anchors, k, seed, 1, ITERATIONS, self.balancing)

        self.levels = [finest := cluster(labels, self.k)]
        known = labels[labels >= 0].unique()
        old, new = len(known), self.k - len(known)
        while old > 1 and len(self.levels) < self.settings.levels:
            old, new = old // 2, max(new // 2, 1)
            group = labels.new_full((self.k,), -1)
            group[known] = kmeans(finest.centres[known], old).clusters
            self.levels.append(cluster(group[finest.clusters], old + new))
        self.levels = self.levels[: self.settings.levels]

    @property
    def balancing(self) -> int:
        return ITERATIONS if self.settings.balanced else 0

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        s, h = self.settings, self.encoder(batch.views)
        pseudo_labels = [level.clusters[batch.positions] for level in self.levels]
        lengths = [self.head.out >> (n + 1) * s.prefix_dims for n in range(len(self.levels))]
        gaps = [distances(z, z) for z in self.head.prefixes(h, lengths)]

        supervised = sum(
            0.5 ** (n + 1) * losses.sup_con_on_logits(-gap / TEMPERATURE, labels)
            for n, (gap, labels) in enumerate(
                zip(gaps, [batch.labels, *pseudo_labels], strict=True)
            )
        )
        itself = losses.itself(h)
        targets = (
            losses.other_view(itself).float().lerp(self.soft_targets(h, pseudo_labels), s.alpha)
        )
        log_p = losses.log_softmax_among(-gaps[0], ~itself)
        unsupervised = -(targets * log_p).masked_fill(itself, 0).sum(1).mean()
        return {
            "unsupervised": (1 - s.supervised_weight) * unsupervised,
            "supervised": s.supervised_weight * torch.as_tensor(supervised),
        }

    @torch.no_grad()
    def soft_targets(self, h: Tensor, pseudo_labels: list[Tensor]) -> Tensor:
        """Weights that grow with the number of levels at which two rows lie apart."""
        apart, gaps = h.new_zeros(len(h), len(h)), distances(h, h).fill_diagonal_(0)
        for n, (level, labels) in enumerate(zip(self.levels, pseudo_labels, strict=True)):
            radius = distances(level.centres, level.centres).fill_diagonal_(torch.inf).amin(1)
            by_labels = self.settings.soft_target == "labels"
            apart += 0.5**n * (labels[:, None] != labels if by_labels else gaps > radius[labels])
        apart = (apart - apart.min()) / (apart.max() - apart.min() + 1e-7)
        return apart / apart.sum(1).clamp_min(1e-7)  # As officially, by the sum of row j.

    def assign(self) -> Assignment:
        options = {"max_iterations": ITERATIONS, "balancing_iterations": self.balancing}
        return self.cluster(self.embed(), True, self.k, starts=10, **options)
