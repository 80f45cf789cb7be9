"""graph-gcd's estimate of K, from smoothed features and the visible labels."""

import math
from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.plugin import Index, labelled_accuracy, ward

NEIGHBOURS = 5
LEAST_MEETINGS = 10  # Of labelled classmates among each other's neighbours.
TREE_POINTS, SILHOUETTE_POINTS, CUTS = 10_000, 2000, 40
ACCURACY_TOLERANCE, SILHOUETTE_TOLERANCE = 0.02, 0.005


def estimate_class_count(features: Tensor, labels: Tensor, low: int, high: int) -> int:
    """The median of four estimates that fail in different ways.

    Two are by mark and recapture. The share of labelled images among a labelled image's neighbours
    tells how much of its class is labelled, hence how large classes are. Two are cuts of a Ward
    tree: the one that agrees best with the labels, and the one with the best silhouette.
    """
    high = max(low, min(high, len(features) // 4))
    labelled = labels >= 0
    sizes = labels[labelled].unique(return_counts=True)[1]
    known, count = len(sizes), int(labelled.sum())
    around = labels[Index(features).search(features[labelled], NEIGHBOURS + 1)[1][:, 1:]]
    is_classmate = around == labels[labelled, None]
    same, other = (
        float(is_classmate.float().mean()),
        float((~is_classmate & (around >= 0)).float().mean()),
    )

    # The task's order is neutral, so its first images are a fair sample.
    sample = (torch.arange(len(labels), device=labels.device) < TREE_POINTS) | (
        labelled & (count < TREE_POINTS / 5)
    )
    points, tree = features[sample], ward(features[sample])
    counts = np.unique(np.geomspace(low, high, CUTS).round().astype(int))
    cuts = [tree.cut(k) for k in counts]
    by_shape = vote(counts, silhouettes(points, cuts), SILHOUETTE_TOLERANCE)
    if is_classmate.sum() < LEAST_MEETINGS:  # The labels say too little.
        return round(by_shape)
    accuracies = [labelled_accuracy(cut, labels[sample]) for cut in cuts]
    by_labels = vote(counts, accuracies, ACCURACY_TOLERANCE)

    # A labelled image's labelled classmates. A long tail inflates the first figure.
    classmates = min(float((sizes * (sizes - 1)).sum()) / count, count / known)
    at_least = len(labels) / (1 + classmates / (same + other))  # New-class neighbours go unseen.
    # They should be as common as those from other known classes, class for class.
    purity = 1 - other * len(labels) * known / count / max(known - 1, 1)
    corrected = len(labels) / (1 + classmates * purity / same) if purity > 0 else math.inf
    return round(min(max(median([by_shape, by_labels, at_least, corrected]), low), high))


def vote(counts: NDArray[np.int64], scores: list[float], tolerance: float) -> float:
    """The geometric mean of the counts that score about as well as the best."""
    weights = np.exp((np.array(scores) - max(scores)) / tolerance)
    return math.exp(np.average(np.log(counts), weights=weights))


def silhouettes(points: Tensor, cuts: list[NDArray[np.int64]]) -> list[float]:
    from sklearn.metrics import pairwise_distances, silhouette_score  # It is slow to import.

    table = pairwise_distances(points[:SILHOUETTE_POINTS].cpu().numpy())
    return [
        silhouette_score(table, some, metric="precomputed")
        if 1 < len(set(some)) < len(some)
        else -1
        for some in (cut[:SILHOUETTE_POINTS] for cut in cuts)
    ]
