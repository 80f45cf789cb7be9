"""How many groups a collection has, and whether they are of about one size.

People choose what to label, so labels serve here only to tell two known classes apart.
"""

import math
from dataclasses import dataclass
from statistics import median

import numpy as np
import torch
from torch import Tensor

from gcdbench.parts.graph import NeighbourGraph
from gcdbench.parts.heads import unit
from gcdbench.parts.ward import ward
from gcdbench.parts.whitening import principal_whitening
from gcdbench_methods._graph_class_count import CUTS, silhouettes, vote

MOST_GROUPS, NEIGHBOURS, SMOOTHING_STEPS = 1000, 10, 3
SILHOUETTE_TOLERANCE = 0.01
CUT_SCALES = (0.5, 0.6, 0.7, 0.85, 1, 1.15)  # Around the silhouette's count, which is rough.
# Clusters of a cut that is too fine are one group if this share of the smaller's links joins them.
TOO_FINE, LINKED = 1.3, 0.15
# Groups are of one size if so many of the cleaner clusters are, to this tolerance of the logarithm,
EVEN_SHARE, FEWEST_EVEN, SIZE_TOLERANCE = 0.65, 5, 0.15
SMALL, MOST_SMALL, ISOLATION_TOLERANCE = 0.7, 0.25, 0.02  # if few that are as clean are small,
MOST_LOOK_ALIKES = 4  # and if none is as large as this many.


@dataclass(frozen=True)
class Census:
    groups: int
    is_even: bool


def take_census(features: Tensor, labels: Tensor, k: int | None) -> Census:
    """`k` is the user's number of groups, if they gave one."""
    known = int(labels.max()) + 1
    if len(features) < 8:
        return Census(k or known, False)
    mean = features.mean(0)
    # Half of the mean stays, or a class that makes up most of it would be left with no direction.
    points = unit((features - mean / 2) @ principal_whitening(features - mean))
    graph = graph_of(points)
    # Smoothing finds better clusters, but makes clumps that would pass for clusters too.
    tree = ward(unit(graph.smooth(points, SMOOTHING_STEPS)))
    most = min(MOST_GROUPS, len(points) // max(graph.neighbours.shape[1], 4))
    counts = np.unique(np.geomspace(2, most, CUTS).round().astype(int))
    by_shape = vote(
        counts, silhouettes(points, [tree.cut(n) for n in counts]), SILHOUETTE_TOLERANCE
    )

    cuts = [torch.from_numpy(tree.cut(round(by_shape * scale))) for scale in CUT_SCALES]
    # Look-alikes share a cluster, and poses part one, but neither changes the size of the rest.
    if sizes := [size for cut in cuts if (size := _common_size(cut, cuts[-1], graph))]:
        count = math.ceil(len(points) / median(sizes))
        if known <= (k or count) and abs(count - (k or count)) < 0.1 * count:
            return Census(k or count, True)
    joined = _joined_where_linked(torch.from_numpy(tree.cut(round(TOO_FINE * by_shape))), graph)
    estimate = len(joined.unique()) + _sharing_a_cluster(joined, labels)
    return Census(k or min(estimate, len(points)), False)


def _joined_where_linked(clusters: Tensor, graph: NeighbourGraph) -> Tensor:
    count = int(clusters.max()) + 1
    pairs = (clusters[:, None] * count + clusters[graph.neighbours]).flatten()
    links = pairs.bincount(minlength=count**2).view(count, count).float()
    while True:
        totals = links.sum(1).clamp_min(1)
        shares = ((links + links.T) / (2 * totals.minimum(totals[:, None]))).fill_diagonal_(0)
        if shares.max() < LINKED:
            return clusters
        kept, gone = divmod(int(shares.argmax()), count)
        for side in (links, links.T):
            side[kept] += side[gone]
            side[gone] = 0
        clusters = clusters.masked_fill(clusters == gone, kept)


def _common_size(clusters: Tensor, finest: Tensor, graph: NeighbourGraph) -> float | None:
    """The size that most of the cleaner half of the clusters have, if there is one."""
    sizes, clean = clusters.bincount().float(), isolation(clusters, graph)
    cleaner = clean.argsort(descending=True, stable=True)[: (len(sizes) + 1) // 2]
    common = cleaner[(sizes[cleaner] / sizes[cleaner].median()).log().abs() < SIZE_TOLERANCE]
    size = float(sizes[common].mean())
    # A coarse cut evens sizes out by joining small classes, which a finer one shows as clean.
    is_small = finest.bincount() < SMALL * size
    is_as_clean = isolation(finest, graph) >= clean[common].median() - ISOLATION_TOLERANCE
    is_even = (
        len(common) >= max(EVEN_SHARE * len(cleaner), FEWEST_EVEN)
        and (is_small & is_as_clean).sum() <= MOST_SMALL * len(common)
        and sizes.max() < MOST_LOOK_ALIKES * size
    )
    return size if is_even else None


def graph_of(points: Tensor) -> NeighbourGraph:
    """A small collection has small groups, and so gets fewer neighbours."""
    return NeighbourGraph(points, min(NEIGHBOURS, round(len(points) ** 0.5 / 2)))


def isolation(groups: Tensor, graph: NeighbourGraph) -> Tensor:
    """For each group, the share of its members' neighbours that lie within it."""
    inside = (groups[graph.neighbours] == groups[:, None]).float().mean(1)
    return groups.bincount(inside) / groups.bincount()


def _sharing_a_cluster(clusters: Tensor, labels: Tensor) -> int:
    """How many more known classes there are than clusters that mostly hold them."""
    homes = [int(clusters[labels == label].mode().values) for label in range(int(labels.max()) + 1)]
    return len(homes) - len(set(homes))
