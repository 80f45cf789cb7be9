"""scikit-learn's k-means: its seeds, its tolerance, and its way with empty clusters."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from gcdbench.parts.lloyd import Clustering, Lloyd, Partition, means, totals
from gcdbench.parts.nearest_centres import Points
from gcdbench.parts.seeding import greedy_seeds, greedy_trials
from gcdbench.parts.workload import workload

TOLERANCE = 1e-4  # Of the squared shifts, relative to the mean variance of a feature.
MAX_ITERATIONS = 300
_ROWS_AT_ONCE = 8192


class PlainKMeans(Lloyd):
    def __init__(self, features: Tensor, k: int) -> None:
        # Smaller norms make smaller rounding errors. The draws depend on how NumPy rounds the mean.
        on_host = workload(features).on_host
        self.mean = torch.from_numpy(features.numpy().mean(0)) if on_host else features.mean(0)
        points, counts = Points(features - self.mean), features.new_zeros(k, dtype=torch.long)
        super().__init__(points, features.new_zeros(k, features.shape[1]), counts)
        self.tolerance = TOLERANCE * points.norms.mean() / features.shape[1]

    def best_of(self, starts: int, rng: np.random.RandomState) -> Clustering:
        """A later start has to be better, and not the same clusters under other numbers."""
        seed = partial(greedy_seeds, self.points, self.k, rng)
        batches = self.batches(starts, seed, greedy_trials(self.k))
        found = chain.from_iterable(map(self.converge, batches))
        best = next(found)
        for other in found:
            if other.inertia < best.inertia and not self._lies_within(other, best):
                best = other
        return best

    def move(self, partition: Partition, centres: Tensor) -> Tensor:
        moved = means(partition.sums, partition.counts).to(centres.dtype)
        for start in (partition.counts == 0).any(1).nonzero()[:, 0]:
            moved[start] = self._refilled(partition, start, centres[start]).to(centres.dtype)
        return moved

    def has_settled(self, shifts: Tensor) -> Tensor:
        return shifts.square().sum(1) <= self.tolerance

    def converge(self, seeds: Tensor) -> Iterator[Clustering]:
        last = seeds.clone()
        for step in self.steps(seeds, MAX_ITERATIONS):
            last[step.starts] = step.after
        for members, centres in zip(self.search(len(last)).nearest(last), last, strict=True):
            inertia = float(self._squared_gaps(members, centres).sum(dtype=torch.float64))
            yield Clustering(members, centres + self.mean, inertia)

    def _refilled(self, partition: Partition, start: Tensor, centres: Tensor) -> Tensor:
        """The means, after each empty cluster has taken one of the points that are farthest from
        their centres. A cluster that is still empty sits on the largest."""
        members = partition.members[start]
        sums, counts = partition.sums[start].clone(), partition.counts[start].clone()
        empty, gaps = (counts == 0).nonzero()[:, 0], self._squared_gaps(members, centres)
        if gaps.max() > 0:
            farthest = gaps.argsort(descending=True, stable=True)[: len(empty)]
            for sign, clusters in ((1, empty), (-1, members[farthest])):
                change = totals(self.points.vectors, farthest, clusters, self.k)
                sums, counts = sums + sign * change[0], counts + sign * change[1]
        moved = means(sums, counts)
        return moved.where(counts[:, None] > 0, moved[counts.argmax()])

    def _squared_gaps(self, members: Tensor, centres: Tensor) -> Tensor:
        blocks = (values.split(_ROWS_AT_ONCE) for values in (self.points.vectors, members))
        gaps = [centres[own].sub_(rows).norm(dim=1) for rows, own in zip(*blocks, strict=True)]
        return torch.cat(gaps).square()

    def _lies_within(self, one: Clustering, other: Clustering) -> bool:
        pairs = one.clusters * self.k + other.clusters
        return len(pairs.unique()) == len(one.clusters.unique())
