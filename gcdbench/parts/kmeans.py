"""Plain, semi-supervised and balanced k-means. Labels are -1 where hidden."""

import numpy as np
import torch
from torch import Tensor

from gcdbench.errors import GcdbenchError
from gcdbench.parts.anchored_kmeans import AnchoredKMeans, BalancedKMeans
from gcdbench.parts.lloyd import Clustering
from gcdbench.parts.plain_kmeans import PlainKMeans
from gcdbench.runtime.console import progress

__all__ = ["Clustering", "check_finite", "kmeans", "semi_supervised_kmeans"]


def kmeans(features: Tensor, k: int, seed: int = 0, starts: int = 10) -> Clustering:
    """scikit-learn's algorithm and random draws, with the settings of the official repositories."""
    check_finite(features)
    if min(len(features), k, starts) < 1:
        raise GcdbenchError(
            "k-means needs a point, a cluster and a start, "
            f"but has {len(features)}, {k} and {starts}."
        )
    features = features.detach().to(torch.promote_types(features.dtype, torch.float32))
    with torch.autocast(features.device.type, enabled=False):
        problem = PlainKMeans(features.contiguous(), min(k, len(features)))
        return problem.best_of(starts, np.random.RandomState(seed % 2**32))


def semi_supervised_kmeans(
    features: Tensor,
    labels: Tensor,
    k: int,
    seed: int = 0,
    starts: int = 100,
    max_iterations: int = 200,
    balancing_iterations: int = 0,
) -> Clustering:
    """k-means in which labelled points stay in the cluster of their label (Vaze et al., 2022).

    `balancing_iterations` first moves the seeded centres towards clusters of equal size, as SelEx
    does. The start with the lowest inertia wins.
    """
    check_finite(features)
    if labels.max() >= k:
        raise GcdbenchError(f"{k} clusters cannot hold the label {int(labels.max())}.")
    features = features.detach()
    problem, rng = AnchoredKMeans(features, labels, k), np.random.default_rng(seed)
    stages = [(problem, max_iterations)]
    if balancing_iterations:
        balanced = BalancedKMeans(features, labels, k, problem.points)
        stages.insert(0, (balanced, balancing_iterations))
    best: list[Clustering] = []
    with progress("k-means starts", starts) as advance:
        for centres in problem.batches(starts, lambda count: problem.seed_centres(count, rng)):
            for stage, iterations in stages:
                found, centres = stage.iterate(centres, iterations)
                best = [min(best + found, key=lambda clustering: clustering.inertia)]
            advance(len(centres))
    return best[0]


def check_finite(features: Tensor) -> None:
    if not features.sum().isfinite():
        raise GcdbenchError("The features hold NaN or infinity, so training must have diverged.")
