"""Rastegar et al. SelEx: Self-Expertise in Fine-Grained Generalized Category Discovery.
ECCV 2024. This is the recipe of November 2026, in which its authors mended a leak of labels."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from gcdbench.plugin import (
    Assignment,
    Batch,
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

ITERATIONS = 10
FINE_GRAINED = {"epochs": 50, "alpha": 0.75, "temperature": 0.5, "trained_blocks": 3}
PUBLISHED: dict[str | None, dict[str, Any]] = {
    "cub": FINE_GRAINED | {"temperature": 0.25, "trained_blocks": 2},
    "scars": FINE_GRAINED,
    "aircraft": FINE_GRAINED,
    "herbarium19": FINE_GRAINED | {"balanced": False},
}


class SelExSettings(TrainingSettings):
    epochs: NonNegativeInt = 20
    weight_decay: NonNegativeFloat = 1e-4
    trained_blocks: NonNegativeInt = 2
    supervised_weight: Share = 0.35
    alpha: Share = 0.5
    temperature: PositiveFloat = 0.15  # Of the unsupervised loss.
    balanced: bool = True
    levels: NonNegativeInt = 10  # At most. Halving the known classes may give fewer.
    level_interval: NonNegativeInt = 10  # In epochs, between the entries of two levels.
    prefix_dims: bool = True
    soft_target: Literal["official", "labels"] = "official"


class Level(NamedTuple):
    clusters: Tensor  # [N]
    centres: Tensor  # [K, D]


def sampler(labelled: samplers.Mask, batch_size: int, rng: np.random.Generator) -> samplers.Batches:
    return samplers.weighted(np.where(labelled, 1.0, labelled.mean()), batch_size, rng)


def coarse_levels(features: Tensor, finest: Level, known: Tensor) -> Iterator[Level]:
    """Each level groups the finest centres, known and new together, and images follow theirs."""
    sizes = finest.clusters.bincount(minlength=len(finest.centres))
    sums = torch.zeros_like(finest.centres).index_put_((finest.clusters,), features, True)
    # Only a new cluster can be empty. It takes the mean of the other new centres.
    others = (sizes > 0).index_fill(0, known, False)
    centres = finest.centres.where(sizes[:, None] > 0, losses.masked_mean(finest.centres.T, others))
    old, new = len(known), len(centres) - len(known)
    while old > 1:
        old, new = old // 2, max(new // 2, 1)
        groups = kmeans(centres, old + new, starts=1)
        members = F.one_hot(groups.clusters, old + new).T.float()
        counts = members @ sizes[:, None].float()
        means = (members @ sums / counts).where(counts > 0, groups.centres)
        yield Level(groups.clusters[finest.clusters], means)


class SelEx(TrainedMethod):
    """Contrast over levels of pseudo-labels (Rastegar et al., 2024)."""

    name = "selex"
    version = 2
    replayable = True
    settings: SelExSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return {"balanced": not setup.long_tailed} | PUBLISHED.get(setup.dataset, {})

    def notes(self) -> list[str]:
        blocks = self.settings.trained_blocks
        prior = ["balance prior"] * self.settings.balanced
        return [f"trains {blocks} blocks"] * (blocks > 1) + prior

    def build(self) -> None:
        self.k, self.head = self.class_count(), WideHead(self.encoder.width)

    def stages(self) -> list[Stage]:
        return [self.stage(sampler=sampler, before_epoch=self.find_levels, views_before_epoch=1)]

    def find_levels(self, epoch: Epoch) -> None:
        """Cluster all images into K groups, and gather those into half as many, and so on."""
        features, labels = unit(self.encoder.embed(epoch.views())), self.task.labels
        seed = int(epoch.rng.integers(2**32))
        found = semi_supervised_kmeans(features, labels, self.k, seed, 1, **self.iterations)
        finest, known = Level(found.clusters, found.centres), labels[labels >= 0].unique()
        self.levels = [finest, *coarse_levels(features, finest, known)][: self.settings.levels]

    @property
    def iterations(self) -> dict[str, int]:
        balancing = ITERATIONS if self.settings.balanced else 0
        return {"max_iterations": ITERATIONS, "balancing_iterations": balancing}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        s, h = self.settings, self.encoder(batch.views)
        entered = int(batch.epoch.number // s.level_interval) + 1 if s.level_interval else None
        levels = self.levels[:entered]
        pseudo_labels = [level.clusters[batch.positions] for level in levels]
        lengths = [self.head.out >> (n + 1) * s.prefix_dims for n in range(len(levels))]
        gaps = [losses.distances(z, z) for z in self.head.prefixes(h, lengths)]

        labellings = zip(gaps, [batch.labels, *pseudo_labels], strict=True)
        supervised = sum(
            0.5 ** (n + 1) * losses.sup_con_on_logits(-gap / losses.TEMPERATURE, labels)
            for n, (gap, labels) in enumerate(labellings)
        )
        itself, soft = losses.itself(h), self.soft_targets(h, levels, batch)
        targets = losses.other_view(itself).float().lerp(soft, s.alpha)
        log_p = losses.log_softmax_among(-gaps[0] / s.temperature, ~itself)
        unsupervised = -(targets * log_p).masked_fill(itself, 0).sum(1).mean()
        return {
            "unsupervised": (1 - s.supervised_weight) * unsupervised,
            "supervised": s.supervised_weight * torch.as_tensor(supervised),
        }

    @torch.no_grad()
    def soft_targets(self, h: Tensor, levels: list[Level], batch: Batch) -> Tensor:
        """Weights that grow with the number of levels at which two rows lie apart."""
        apart, gaps = h.new_zeros(len(h), len(h)), losses.distances(h, h).fill_diagonal_(0)
        for n, level in enumerate(levels):
            labels, centres = level.clusters[batch.positions], level.centres
            radius = losses.distances(centres, centres).fill_diagonal_(torch.inf).amin(1)
            by_labels = self.settings.soft_target == "labels"
            apart += 0.5**n * (labels[:, None] != labels if by_labels else gaps > radius[labels])
        apart = (apart - apart.min()) / (apart.max() - apart.min() + 1e-7)
        sums = apart.sum(1)  # As officially, column j is divided by the sum of row j.
        return (apart / sums).where(sums > 0, 0)

    def assign(self) -> Assignment:
        return self.cluster(self.embed(), True, self.k, starts=10, **self.iterations)
