"""Lloyd's algorithm, for S starts side by side.

The host waits a few times an iteration, however many starts there are. That costs far less than an
iteration does, and lets a start leave as soon as it has settled.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from gcdbench.parts.distance_bounds import CENTRES_AT_ONCE, Bounds, bounds_pay
from gcdbench.parts.nearest_centres import Points, Search, Table


@dataclass(frozen=True)
class Clustering:
    """`clusters` [N], their `centres` [K, D], and the sum of squared distances between the two."""

    clusters: Tensor
    centres: Tensor
    inertia: float


def totals(vectors: Tensor, rows: Tensor, groups: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The sum [count, D] and the number [count] of the `rows` in each group. Sorted bags, unlike a
    scatter, add in a fixed order on a GPU too."""
    groups, order = groups.sort(stable=True)
    edges = torch.searchsorted(groups, torch.arange(count + 1, device=groups.device))
    return F.embedding_bag(rows[order], vectors, edges[:-1], mode="sum"), edges.diff()


class Partition:
    """The cluster of each point in each start, and each cluster's sum and count."""

    def __init__(self, points: Points, starts: int, sums: Tensor, counts: Tensor) -> None:
        self.points, self.is_blank = points, True
        self.members = counts.new_zeros(starts, len(points))
        self.sums, self.counts = sums.repeat(starts, 1, 1), counts.repeat(starts, 1)

    def update(self, members: Tensor) -> None:
        """Late iterations move few points, and only those are added up."""
        start, row = ((members != self.members) | self.is_blank).nonzero(as_tuple=True)
        first, size = start * self.counts.shape[1], self.counts.numel()
        groups = first + members[start, row]
        if not self.is_blank:  # Those who leave a cluster form a second set of groups.
            groups = torch.cat([groups, first + self.members[start, row] + size])
            row = torch.cat([row, row])
        changes = totals(self.points.vectors, row, groups, 2 * size)
        for total, change in zip((self.sums, self.counts), changes, strict=True):
            joined, left = change.view(2, *total.shape)
            total += joined - left
        self.members, self.is_blank = members, False

    def keep(self, starts: Tensor) -> None:
        self.members = self.members[starts]
        self.sums, self.counts = self.sums[starts], self.counts[starts]


def means(sums: Tensor, counts: Tensor) -> Tensor:
    return sums / counts.clamp_min(1)[..., None]


@dataclass(frozen=True)
class Step:
    """One iteration of the starts that are still running."""

    starts: Tensor  # [S]: which ones they are.
    partition: Partition
    before: Tensor  # [S, K, D]: the centres that the points were assigned to.
    after: Tensor


class Lloyd(ABC):
    """The loop. A kind of k-means says where the centres move, and when they have settled."""

    descends = True  # Whether the inertia never rises, so that a start's last step is its best.

    def __init__(self, points: Points, sums: Tensor, counts: Tensor) -> None:
        """`sums` [K, D] and `counts` [K] are what the clusters hold before any of `points`."""
        self.points, self.k = points, len(counts)
        self.fixed_sums, self.fixed_counts = sums.double(), counts
        self.bounded = bounds_pay(points, self.k)

    @abstractmethod
    def move(self, partition: Partition, centres: Tensor) -> Tensor: ...

    @abstractmethod
    def has_settled(self, shifts: Tensor) -> Tensor:
        """[S], from the distances [S, K] that the centres just moved."""

    def search(self, starts: int) -> Search:
        return Bounds(self.points, starts, self.k) if self.bounded else Table(self.points)

    def batches(
        self, starts: int, seed: Callable[[int], Tensor], trials: int = 1
    ) -> Iterator[Tensor]:
        """Seeds [S, K, D] for as many starts as can run together. `seed` makes those of a number
        of starts, and scores `trials` points at a time for each."""
        (count, width), fitting = self.points.vectors.shape, self.points.workload.side_by_side
        seeded = fitting(trials * count + self.k * width)
        iterated = fitting(self.k * (count + width))
        if self.bounded:
            iterated = max(CENTRES_AT_ONCE // self.k, 1)
        for done in range(0, starts, seeded):
            yield from seed(min(seeded, starts - done)).split(iterated)

    def steps(self, centres: Tensor, iterations: int) -> Iterator[Step]:
        """The steps that may be some start's best, which include each start's last."""
        starts = torch.arange(len(centres), device=centres.device)
        search = self.search(len(starts))
        partition = Partition(self.points, len(centres), self.fixed_sums, self.fixed_counts)
        for left in reversed(range(iterations)):
            partition.update(search.nearest(centres))
            before, centres = centres, self.move(partition, centres)
            running = (~self.has_settled((centres - before).norm(dim=2))).nonzero()[:, 0]
            if len(running) < len(starts) or not left or not self.descends:
                yield Step(starts, partition, before, centres)
            if not len(running):
                return
            if len(running) < len(starts):
                starts, centres = starts[running], centres[running]
                partition.keep(running)
                search.keep(running)
