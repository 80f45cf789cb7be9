"""k-means++ for S starts side by side: each new centre is a point, drawn by its squared distance
from the centres so far. The random numbers are drawn ahead, so the host never waits."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.parts.nearest_centres import FP32_ERROR, Points

_ROWS_AT_ONCE = 256  # Their fp64 copy stays in the processor's cache.


def seeds_beside(points: Points, centres: Tensor, given: Tensor, uniform: Tensor) -> Tensor:
    """[S, K, D]: `centres` where `given` [K], and elsewhere a draw for each of `uniform` [S, M]."""
    seeds = centres.repeat(len(uniform), 1, 1)
    if not len(points):
        return seeds
    nearest = torch.full_like(points.norms, 1e12)
    if given.any():
        nearest = points.scores(centres[given]).amin(0) + points.norms
    nearest = nearest.repeat(len(uniform), 1)
    for cluster, share in zip((~given).nonzero()[:, 0].tolist(), uniform.T, strict=True):
        cumulative = nearest.clamp_min(1e-12).cumsum(1, dtype=torch.float64)
        drawn = torch.searchsorted(cumulative, cumulative[:, -1:] * share[:, None])
        seeds[:, cluster] = points.vectors[drawn[:, 0]]
        nearest.clamp_max_(points.scores(seeds[:, cluster]).add_(points.norms))
    return seeds


def greedy_trials(k: int) -> int:
    return 2 + int(math.log(k))


def greedy_seeds(points: Points, k: int, rng: np.random.RandomState, starts: int) -> Tensor:
    """[S, K, D]: scikit-learn's seeds. Of a few draws, it keeps the one that leaves the lowest sum
    of squared distances, which it calls the potential."""
    device, weights = points.vectors.device, torch.ones(len(points), dtype=points.norms.dtype)
    odds, firsts, shares = (weights / len(points)).numpy(), [], []
    for _ in range(starts):
        firsts.append([rng.choice(len(points), p=odds)])
        shares.append(rng.uniform(size=(k - 1, greedy_trials(k))))
    seeding = (_SeedingOnHost if points.workload.on_host else _Seeding)(points, starts)
    rows = [seeding.add_best(torch.tensor(firsts, device=device))]
    for uniform in torch.from_numpy(np.stack(shares, 1)).to(device):
        rows.append(seeding.add_best(seeding.draw(uniform)))
    return points.vectors[torch.stack(rows, 1)]


class _Seeding:
    def __init__(self, points: Points, starts: int) -> None:
        self.points, self.starts = points, torch.arange(starts, device=points.norms.device)
        self.nearest = points.norms.new_full((starts, len(points)), math.inf)

    def draw(self, uniform: Tensor) -> Tensor:
        """A row for each of the random numbers [S, T]."""
        cumulative, potential = self.running_sums()
        return torch.searchsorted(cumulative, uniform * potential).clamp_max(len(self.points) - 1)

    def add_best(self, trials: Tensor) -> Tensor:
        """Make one of each start's rows [S, T] a centre, and return it."""
        distances = self.points.scores(self.points.vectors[trials]).add_(self.points.norms)
        return trials[self.starts, self.choose(trials, distances.clamp_min_(0))]

    def running_sums(self) -> tuple[Tensor, Tensor]:
        cumulative = self.nearest.cumsum(1, dtype=torch.float64)
        return cumulative, cumulative[:, -1:]

    def choose(self, trials: Tensor, distances: Tensor) -> Tensor:
        left = distances.clamp_max_(self.nearest[:, None])
        best = left.sum(2, dtype=torch.float64).argmin(1)
        self.nearest = left[self.starts, best]
        return best


class _SeedingOnHost(_Seeding):
    """Rounds as scikit-learn does: distances in fp64, and their sums by NumPy in fp32. Among
    thousands of points, any other rounding draws a neighbouring row, and so another clustering."""

    def __init__(self, points: Points, starts: int) -> None:
        super().__init__(points, starts)
        self.potential = points.norms.new_zeros(starts, 1)
        self.slack = FP32_ERROR * (points.norms + points.norms.max()).numpy()
        blocks = points.vectors.split(_ROWS_AT_ONCE)
        self.exact_norms = torch.cat([block.double().square().sum(1) for block in blocks]).numpy()

    def running_sums(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.nearest.numpy().cumsum(1)).double(), self.potential

    def choose(self, trials: Tensor, distances: Tensor) -> Tensor:
        chosen, ones = [], np.ones_like(self.slack)[:, None]
        margin = 2 * self.slack.sum()
        for rows, rough, nearest, potential in zip(
            trials.numpy(),
            distances.numpy(),
            self.nearest.numpy(),
            self.potential.numpy(),
            strict=True,
        ):
            left = np.minimum(rough, nearest)
            sums = left.sum(1)
            for trial in np.flatnonzero(sums <= sums.min() + margin):  # Only these can win.
                closer = np.flatnonzero(rough[trial] < nearest + self.slack)
                left[trial, closer] = self.exact(rows[trial], closer).clip(0, nearest[closer])
            sums = left @ ones
            chosen.append(best := sums.argmin())
            nearest[:], potential[:] = left[best], sums[best]
        return torch.tensor(chosen)

    def exact(self, centre: int, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        vectors, products = self.points.vectors.numpy(), np.empty(len(rows))
        probe = -2 * vectors[centre].astype(np.float64)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            span = slice(start, start + _ROWS_AT_ONCE)
            products[span] = vectors[rows[span]].astype(np.float64) @ probe
        return products + self.exact_norms[centre] + self.exact_norms[rows]
