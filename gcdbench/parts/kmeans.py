"""Plain, semi-supervised and balanced k-means. Labels are -1 where hidden."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import progress
from gcdbench.runtime.matmul import inner

TOLERANCE = 1e-4
_ROWS_AT_ONCE = 16384


@dataclass(frozen=True)
class Clustering:
    clusters: Tensor  # [N]
    centres: Tensor  # [K, D]
    inertia: float


def kmeans(features: Tensor, k: int, seed: int = 0, starts: int = 10) -> Clustering:
    """scikit-learn's k-means, with the settings of the official repositories."""
    from sklearn.cluster import KMeans

    check_finite(features)
    with warnings.catch_warnings(action="ignore"):  # Duplicate images may leave clusters empty.
        fitted = KMeans(min(k, len(features)), n_init=starts, random_state=seed % 2**32)
        fitted.fit(features.cpu().numpy())
    clusters = torch.from_numpy(fitted.labels_).to(features.device, torch.long)
    return Clustering(clusters, features.new_tensor(fitted.cluster_centers_), fitted.inertia_)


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
    problem, rng = AnchoredKMeans(features, labels, k), np.random.default_rng(seed)
    best = None
    with progress("k-means starts", starts) as advance:
        for _ in range(starts):
            centres = problem.seed_centres(rng)
            if balancing_iterations:
                best, centres = problem.iterate(centres, balancing_iterations, best, balance=True)
            best, _ = problem.iterate(centres, max_iterations, best)
            advance(1)
    assert best is not None
    return best


def check_finite(features: Tensor) -> None:
    if not features.sum().isfinite():
        raise GcdbenchError("The features hold NaN or infinity, so training must have diverged.")


class AnchoredKMeans:
    """The points of one problem, prepared once for all its starts."""

    def __init__(self, features: Tensor, labels: Tensor, k: int) -> None:
        check_finite(features)
        if labels.max() >= k:
            raise GcdbenchError(f"{k} clusters cannot hold the label {int(labels.max())}.")
        self.labels, self.k, self.is_free = labels, k, labels < 0
        self.free = features[self.is_free]
        self.free_norms = self.free.norm(dim=1).square()
        self.total_norm = features.norm(dim=1).double().square().sum()
        self.anchor_sums, self.anchor_counts = self._totals(features, labels)

    def seed_centres(self, rng: np.random.Generator) -> Tensor:
        """The class means, then free points drawn by their squared distance (k-means++)."""
        centres = (self.anchor_sums / self.anchor_counts.clamp_min(1)[:, None]).float()
        anchored = self.anchor_counts > 0
        if not len(self.free):
            return centres
        nearest = torch.full_like(self.free_norms, 1e12)
        if anchored.any():
            nearest = self._scores(centres[anchored]).amin(1) + self.free_norms
        for cluster in (~anchored).nonzero()[:, 0].tolist():
            cumulative = nearest.clamp_min(1e-12).double().cumsum(0)
            drawn = torch.searchsorted(cumulative, cumulative[-1] * rng.random())
            centres[cluster] = self.free[drawn]
            nearest = nearest.minimum(self._scores(centres[cluster, None])[:, 0] + self.free_norms)
        return centres

    def iterate(
        self,
        centres: Tensor,
        iterations: int,
        best: Clustering | None = None,
        balance: bool = False,
    ) -> tuple[Clustering, Tensor]:
        """Lloyd's algorithm. Returns the lowest-inertia iteration, or `best`, and the last centres.

        Late iterations move few points and centres, and only those are computed again.
        """
        scores = self._scores(centres)
        sums, counts = self.anchor_sums.clone(), self.anchor_counts.clone()
        members = torch.full_like(self.free_norms, -1, dtype=torch.long)
        for iteration in range(iterations):
            lowest, nearest = scores.min(1)
            inertia = float(self.total_norm + lowest.double().sum() + self._anchor_scores(centres))
            for _ in range(iteration if balance else 0):
                nearest = self._release_surplus(scores, nearest)
            changed = (nearest != members).nonzero()[:, 0]
            gained = self._totals(self.free[changed], nearest[changed], members[changed])
            sums, counts, members = sums + gained[0], counts + gained[1], nearest

            movable = (counts > 0) & (self.anchor_counts == 0) if balance else counts > 0
            moved_to = (
                (sums / counts.clamp_min(1)[:, None]).float().where(movable[:, None], centres)
            )
            shifts, centres = (moved_to - centres).norm(dim=1), moved_to
            if best is None or inertia < best.inertia:
                clusters = self.labels.masked_scatter(self.is_free, members)
                best = Clustering(clusters, centres, inertia)
            if shifts.sum() ** 2 < TOLERANCE:
                break
            moved = shifts.nonzero()[:, 0]
            if 2 * len(moved) > self.k:
                scores = self._scores(centres)
            else:
                scores[:, moved] = self._scores(centres[moved])
        assert best is not None
        return best, centres

    def _scores(self, centres: Tensor) -> Tensor:
        """Squared distances from the free points, less each point's own squared norm."""
        return inner(self.free, -2 * centres, centres.square().sum(1))

    def _anchor_scores(self, centres: Tensor) -> Tensor:
        exact = centres.double()
        return (exact * (self.anchor_counts[:, None] * exact - 2 * self.anchor_sums)).sum()

    def _totals(
        self, points: Tensor, joining: Tensor, leaving: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """What each cluster's sum and count gain. A product, unlike a scatter, adds in a fixed
        order on a GPU too."""
        sums = points.new_zeros(self.k, points.shape[1], dtype=torch.float64)
        counts = sums.new_zeros(self.k)
        clusters = torch.arange(self.k, device=points.device)[:, None]
        for start in range(0, len(points), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            change = (clusters == joining[rows]).float()
            if leaving is not None:
                change -= (clusters == leaving[rows]).float()
            sums += change @ points[rows]
            counts += change.sum(1)
        return sums, counts

    def _release_surplus(self, scores: Tensor, members: Tensor) -> Tensor:
        """Overfull clusters keep their nearest points. The rest join the nearest open cluster."""
        room = (math.ceil(len(self.labels) / self.k) - self.anchor_counts).clamp_min(0)
        sizes = members.bincount(minlength=self.k)
        if not (sizes < room).any():
            return members
        order = (scores.gather(1, members[:, None])[:, 0] + self.free_norms).argsort(stable=True)
        order = order[members[order].argsort(stable=True)]
        rank = (
            torch.arange(len(order), device=order.device)
            - (sizes.cumsum(0) - sizes)[members[order]]
        )
        released = order[rank >= room[members[order]]]
        return members.index_put(
            (released,), scores[released].where(sizes < room, math.inf).argmin(1)
        )
