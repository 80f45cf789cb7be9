"""Exact Ward clustering without the N x N table.

Ward's cost is reducible: a merge never brings a third cluster closer. So all pairs of clusters that
are each other's nearest can merge at once, and only clusters that lost their nearest need a search.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from gcdbench.parts.kmeans import check_finite
from gcdbench.parts.nearest_centres import FP32_ERROR
from gcdbench.parts.workload import workload
from gcdbench.runtime.console import progress
from gcdbench.runtime.matmul import inner

CANDIDATES = 3
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Tree:
    """Merges from the cheapest to the dearest, each as one point from either side."""

    pairs: NDArray[np.int64]  # [N - 1, 2]
    heights: NDArray[np.float64]  # As in SciPy's `linkage`.

    def cut(self, k: int) -> NDArray[np.int64]:
        """The cluster of each point when min(k, N) clusters are left."""
        size = len(self.pairs) + 1
        merged = self.pairs[: max(size - k, 0)]
        graph = coo_array((np.ones(len(merged)), merged.T), shape=(size, size))
        return connected_components(graph, directed=False)[1].astype(np.int64)


def ward(features: Tensor) -> Tree:
    """The tree of Ward's agglomerative clustering, on the features' device."""
    check_finite(features)
    forest = _Forest(features)
    with progress("Ward merges", len(forest.sizes) - 1) as advance:
        while len(forest.sizes) > 1:
            advance(forest.merge_reciprocal_pairs())
    pairs, costs = torch.cat(forest.pairs).cpu().numpy(), torch.cat(forest.costs).cpu().numpy()
    order = costs.argsort(kind="stable")
    return Tree(pairs[order], np.sqrt(2 * costs[order]))


def _first_copies(features: Tensor) -> Tensor:
    """[N]: the first row that equals each row. Integers add up alike in any order, so copies share
    a hash of their bits. A row that shares it by chance is left alone."""
    factors = torch.from_numpy(np.random.default_rng(0).integers(2**62, size=features.shape[1]))
    factors, blocks = factors.to(features.device), features.split(_ROWS_AT_ONCE)
    hashes = torch.cat([(rows.float().view(torch.int32) * factors).sum(1) for rows in blocks])
    ordered, order = hashes.sort(stable=True)
    first = order[torch.searchsorted(ordered, hashes)]
    pairs = zip(blocks, first.split(_ROWS_AT_ONCE), strict=True)
    is_copy = torch.cat([(rows == features[at]).all(1) for rows, at in pairs])
    return first.where(is_copy, torch.arange(len(first), device=first.device))


class _Forest:
    """The clusters that are left. Merging a and b costs |c_a - c_b|^2 / (1/n_a + 1/n_b)."""

    def __init__(self, features: Tensor) -> None:
        # Copies of one point tie with each other and would merge one a round, so they go first.
        original = _first_copies(features)
        self.queries, self.columns = workload(features).ward_tile
        every = torch.arange(len(features), device=features.device)
        self.pairs = [torch.stack([original, every], 1)[original != every]]
        self.costs = [features.new_zeros(len(self.pairs[0]), dtype=torch.float64)]

        self.points, sizes = original.unique(return_counts=True)
        self.sizes = sizes.double()
        self.rounded = features[self.points].float()
        self.centres = self.rounded.double()
        self.centres -= self.centres.mean(0)  # Smaller norms make smaller rounding errors.
        self.rounded.copy_(self.centres)
        self.norms = self.centres.norm(dim=1).square()
        self.nearest = torch.full_like(self.points, -1)
        self.cost = torch.zeros_like(self.sizes)

    def merge_reciprocal_pairs(self) -> int:
        for queries in (self.nearest < 0).nonzero()[:, 0].split(self.queries):
            self._find_nearest(queries)
        every = torch.arange(len(self.sizes), device=self.sizes.device)
        left = ((self.nearest[self.nearest] == every) & (every < self.nearest)).nonzero()[:, 0]
        if not len(left):  # Ties can point in a circle. The cheapest merge is always safe.
            left = self.cost.argmin()[None]
        right = self.nearest[left]
        self.pairs.append(torch.stack([self.points[left], self.points[right]], 1))
        self.costs.append(self.cost[left])

        self.sizes[left] += self.sizes[right]
        share = (self.sizes[right] / self.sizes[left])[:, None]
        self.centres[left] = joined = self.centres[left].lerp_(self.centres[right], share)
        self.rounded[left], self.norms[left] = joined.float(), joined.norm(dim=1).square()
        self.nearest.masked_fill_(self._among(torch.cat([left, right]))[self.nearest], -1)
        self._remove(right)
        return len(left)

    def _among(self, clusters: Tensor) -> Tensor:
        return torch.zeros_like(self.sizes, dtype=torch.bool).index_fill_(0, clusters, True)

    def _remove(self, gone: Tensor) -> None:
        """Fill the gaps from the end, so that the rest need no copying."""
        place = torch.arange(len(self.sizes), device=gone.device)
        count = len(place) - len(gone)
        gaps, movers = gone[gone < count], place[count:][~self._among(gone)[count:]]
        place[movers] = gaps
        self.nearest = place[self.nearest].where(self.nearest >= 0, -1)
        for name in ("points", "sizes", "centres", "rounded", "norms", "nearest", "cost"):
            values = getattr(self, name)
            values[gaps] = values[movers]
            setattr(self, name, values[:count])

    def _find_nearest(self, queries: Tensor, exact: bool = False) -> None:
        """Shortlist in fp32 and decide in fp64. Where rounding could have hidden a nearer cluster,
        shortlist again in fp64."""
        rough, shortlist = self._shortlist(queries, self.centres if exact else self.rounded)
        gaps = self.centres[shortlist].sub_(self.centres[queries, None])
        costs = gaps.norm(dim=2).square() / (
            1 / self.sizes[queries, None] + 1 / self.sizes[shortlist]
        )
        self.cost[queries], choice = costs.min(1)
        self.nearest[queries] = shortlist.gather(1, choice[:, None])[:, 0]
        slack = FP32_ERROR * (self.norms[queries] + self.norms.max()) * self.sizes[queries]
        if not exact and len(unsure := queries[rough[:, -1] - slack < self.cost[queries]]):
            self._find_nearest(unsure, exact=True)

    def _shortlist(self, queries: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        norms, inverse = self.norms.to(centres.dtype), (1 / self.sizes).to(centres.dtype)
        probes, costs, rows = -2 * centres[queries], [], []
        for start in range(0, len(centres), self.columns):
            span = slice(start, start + self.columns)
            tile = inner(probes, centres[span], norms[span]).add_(norms[queries, None])
            tile /= inverse[queries, None] + inverse[span]
            own = queries[:, None] - start
            column = own.clamp(0, tile.shape[1] - 1)
            tile.scatter_(1, column, tile.gather(1, column).masked_fill_(column == own, torch.inf))
            lowest = tile.topk(min(CANDIDATES, tile.shape[1]), largest=False)
            costs.append(lowest.values)
            rows.append(lowest.indices + start)
        lowest = torch.cat(costs, 1).topk(min(CANDIDATES, len(centres) - 1), largest=False)
        return lowest.values, torch.cat(rows, 1).gather(1, lowest.indices)
