"""k-means in which labelled points stay in the cluster of their label. A hidden label is -1."""

import math

import numpy as np
import torch
from torch import Tensor

from gcdbench.parts.lloyd import Clustering, Lloyd, Partition, Step, means, totals
from gcdbench.parts.nearest_centres import Points, Table
from gcdbench.parts.seeding import seeds_beside

TOLERANCE = 1e-4  # Of the square of the summed shifts.


class AnchoredKMeans(Lloyd):
    """The points of one problem, prepared once for all its starts."""

    def __init__(
        self, features: Tensor, labels: Tensor, k: int, free: Points | None = None
    ) -> None:
        """`free` shares the points without labels with another problem, which saves their copy."""
        self.labels, self.is_free = labels, labels < 0
        rows = (~self.is_free).nonzero()[:, 0]
        free = Points(features[self.is_free]) if free is None else free
        super().__init__(free, *totals(features, rows, labels[rows], k))
        self.total_norm = features.norm(dim=1).double().square().sum()

    def seed_centres(self, starts: int, rng: np.random.Generator) -> Tensor:
        """[S, K, D]: the class means, and free points for the other clusters."""
        anchored = self.fixed_counts > 0
        uniform = torch.from_numpy(rng.random((starts, int((~anchored).sum()))))
        centres = means(self.fixed_sums, self.fixed_counts).float()
        return seeds_beside(self.points, centres, anchored, uniform.to(centres.device))

    def iterate(self, seeds: Tensor, iterations: int) -> tuple[list[Clustering], Tensor]:
        """Each start's iteration of the lowest inertia, and its last centres [S, K, D]."""
        lowest = seeds.new_full((len(seeds),), math.inf, dtype=torch.float64)
        members = self.labels.new_zeros(len(seeds), len(self.points))
        centres, last = seeds.clone(), seeds.clone()
        for step in self.steps(seeds, iterations):
            at, inertia = step.starts, self.inertia(step)
            better = inertia < lowest[at]
            lowest[at], last[at] = inertia.minimum(lowest[at]), step.after
            members[at] = step.partition.members.where(better[:, None], members[at])
            centres[at] = step.after.where(better[:, None, None], centres[at])
        clusters = self.labels.repeat(len(seeds), 1).masked_scatter(self.is_free, members)
        return list(map(Clustering, clusters, centres, lowest.tolist())), last

    def inertia(self, step: Step) -> Tensor:
        return self._inertia_of(step.partition.sums, step.partition.counts, step.before)

    def move(self, partition: Partition, centres: Tensor) -> Tensor:
        moved = means(partition.sums, partition.counts).float()
        return moved.where(partition.counts[..., None] > 0, centres)

    def has_settled(self, shifts: Tensor) -> Tensor:
        return shifts.sum(1).square() < TOLERANCE

    def _inertia_of(self, sums: Tensor, counts: Tensor, centres: Tensor) -> Tensor:
        exact = centres.double()
        return self.total_norm + (exact * (counts[..., None] * exact - 2 * sums)).sum((1, 2))


class BalancedKMeans(AnchoredKMeans):
    """Moves the centres without labels towards clusters of equal size, as SelEx does."""

    descends = False

    def search(self, starts: int) -> "_Balancing":
        room = (math.ceil(len(self.labels) / self.k) - self.fixed_counts).clamp_min(0)
        self.table = _Balancing(self.points, room)
        return self.table

    def inertia(self, step: Step) -> Tensor:
        """That of the nearest centres, before any point is released."""
        free = self.table.scores.amin(1).sum(1, dtype=torch.float64)
        return free + self._inertia_of(self.fixed_sums, self.fixed_counts, step.before)

    def move(self, partition: Partition, centres: Tensor) -> Tensor:
        return super().move(partition, centres).where(self.fixed_counts[:, None] == 0, centres)


class _Balancing(Table):
    """Each iteration releases the surplus once more than the one before."""

    def __init__(self, points: Points, room: Tensor) -> None:
        super().__init__(points)
        self.room, self.releases = room, 0

    def nearest(self, centres: Tensor) -> Tensor:
        members = super().nearest(centres)
        for start, scores in enumerate(self.scores):
            for _ in range(self.releases):
                members[start] = self._release_surplus(scores.T, members[start])
        self.releases += 1
        return members

    def _release_surplus(self, scores: Tensor, members: Tensor) -> Tensor:
        """Overfull clusters keep their nearest points. The rest join the nearest open cluster."""
        room, sizes = self.room, members.bincount(minlength=len(self.room))
        if not (sizes < room).any():
            return members
        order = (scores.gather(1, members[:, None])[:, 0] + self.points.norms).argsort(stable=True)
        order = order[members[order].argsort(stable=True)]
        rank = (
            torch.arange(len(order), device=order.device)
            - (sizes.cumsum(0) - sizes)[members[order]]
        )
        released = order[rank >= room[members[order]]]
        return members.index_put(
            (released,), scores[released].where(sizes < room, math.inf).argmin(1)
        )
