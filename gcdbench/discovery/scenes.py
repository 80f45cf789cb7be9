"""Finding the frames of a burst, and other near-copies, so that they count as one scene."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from gcdbench.parts.heads import unit
from gcdbench.parts.index import nearest_others
from gcdbench.parts.whitening import principal_whitening

MOST_FRAMES, SEARCH_DIMENSIONS = 64, 64
# Frames lie much nearer to each other than to anything else. So may the photos of a rare class,
# but those are not near in themselves. Both figures are of squared distances.
GAP, FARTHEST = 0.6, 0.4
USUAL_FRAMES, FEWEST_SCENES, MANY_SCENES = 6, 12, 50
WIDESPREAD = 0.55  # The share of points that is left where nearly each has a near-copy.
_ROWS_AT_ONCE = 128


def find_scenes(features: Tensor, labels: Tensor, fewest: int = 0) -> Tensor:
    """Each photo's scene, of which there are `fewest` or more. No scene has two labels."""
    scenes, fewest = torch.arange(len(features)), max(fewest, FEWEST_SCENES)
    # Where nearly every photo has a copy, a first round finds only those, and not their bursts.
    while (count := int(scenes.max()) + 1) > fewest:
        joined = _join_near_copies(scene_means(features, scenes))[scenes]
        left = int(joined.max()) + 1
        if left < fewest or (count > USUAL_FRAMES * left and _are_classes(joined, labels)):
            break
        is_widespread = left <= WIDESPREAD * count
        if is_widespread or count == len(features):  # Later on, a few joins would be by chance.
            scenes = joined
        if not is_widespread:
            break
    return _parted_by_label(scenes, features, labels)


def scene_means(features: Tensor, scenes: Tensor) -> Tensor:
    sums = features.new_zeros(int(scenes.max()) + 1, features.shape[1])
    return unit(sums.index_add_(0, scenes, features))


def scene_labels(labels: Tensor, scenes: Tensor) -> Tensor:
    blank = labels.new_full((int(scenes.max()) + 1,), -1)
    return blank.scatter_reduce_(0, scenes, labels, "amax")


def _join_near_copies(points: Tensor) -> Tensor:
    """Each point joins the neighbours that come before the first gap in its distances."""
    sample = points[:10_000]
    axes = principal_whitening(sample - sample.mean(0), SEARCH_DIMENSIONS, power=0)
    neighbours = nearest_others((points @ axes).sub_(sample.mean(0) @ axes), MOST_FRAMES)
    pieces = zip(points.split(_ROWS_AT_ONCE), neighbours.split(_ROWS_AT_ONCE), strict=True)
    distances, order = torch.cat(
        [points[rows].sub_(own[:, None]).norm(dim=2).square() for own, rows in pieces]
    ).sort(dim=1, stable=True)
    is_gap = (distances[:, :-1] < GAP * distances[:, 1:]) & (distances[:, :-1] < FARTHEST)
    frames = (is_gap.byte().argmax(1) + 1) * is_gap.any(1)
    rows, ranks = (torch.arange(order.shape[1]) < frames[:, None]).nonzero(as_tuple=True)
    edges = (rows.numpy(), neighbours[rows, order[rows, ranks]].numpy())
    graph = coo_array((np.ones(len(rows)), edges), shape=(len(points),) * 2)
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def _are_classes(scenes: Tensor, labels: Tensor) -> bool:
    """Whether what looks like long bursts is rather whole classes of very like photos."""
    spans = [
        len(scenes[labels == label].unique())
        for label in (labels[labels >= 0].bincount() > 1).nonzero()[:, 0]
    ]
    return 2 * spans.count(1) > len(spans) if spans else int(scenes.max()) < MANY_SCENES


def _parted_by_label(scenes: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Where frames have different labels, each of the rest goes with its nearest labelled frame."""
    sides = scene_labels(labels, scenes)[scenes]
    for scene in scenes[(labels >= 0) & (labels != sides)].unique():
        frames = (scenes == scene).nonzero()[:, 0]
        labelled = frames[labels[frames] >= 0]
        nearest = labels[labelled[(features[frames] @ features[labelled].T).argmax(1)]]
        sides[frames] = labels[frames].where(labels[frames] >= 0, nearest)
    return (scenes * (int(labels.max()) + 2) + sides).unique(return_inverse=True)[1]
