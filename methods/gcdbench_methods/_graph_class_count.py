"""graph-gcd's estimate of K, from smoothed features and the visible labels."""

import math
from statistics import median

import numpy as np
import torch
from sklearn.metrics import silhouette_score
from torch import Tensor

from gcdbench.plugin import Index, labelled_accuracy, ward

NEIGHBOURS = 5
LEAST_MEETINGS = 6  # Of labelled classmates among each other's neighbours.
TREE_POINTS, CUTS = 10_000, 40
ACCURACY_TOLERANCE = 0.02


def estimate_class_count(features: Tensor, labels: Tensor, low: int, high: int) -> int:
    """The median of three estimates that fail in different ways.

    Two are by mark and recapture. The share of labelled images among a labelled image's neighbours
    tells how much of its class is labelled, hence how large classes are. The third is the cut of a
    Ward tree that agrees best with the labels.
    """
    high = max(low, min(high, len(features) // 4))
    labelled = labels >= 0
    known, count = len(labels[labelled].unique()), int(labelled.sum())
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
    if is_classmate.sum() < LEAST_MEETINGS:  # The labels say too little, so the geometry decides.
        return max(counts.tolist(), key=lambda k: _separation(points, tree.cut(k)))
    accuracies = np.array([labelled_accuracy(tree.cut(k), labels[sample]) for k in counts])
    votes = np.exp((accuracies - accuracies.max()) / ACCURACY_TOLERANCE)
    by_tree = math.exp(np.average(np.log(counts), weights=votes))

    per_share = len(labels) * known / count
    at_least = per_share * (same + other)  # Neighbours from new classes go unseen.
    # They should be as common as those from other known classes, class for class.
    purity = 1 - other * per_share / max(known - 1, 1)
    corrected = per_share * same / purity if purity > 0 else math.inf
    return round(min(max(median([by_tree, at_least, corrected]), low), high))


def _separation(points: Tensor, clusters: np.typing.NDArray[np.int64]) -> float:
    some, groups = points[:2000].cpu().numpy(), clusters[:2000]
    return silhouette_score(some, groups) if 1 < len(set(groups)) < len(some) else -1.0
