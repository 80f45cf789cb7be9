"""Estimating the number of classes from the labels of L alone."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from gcdbench.parts.kmeans import kmeans
from gcdbench.results.matching import matched_accuracy


def labelled_accuracy(clusters: Tensor | NDArray[np.int64], labels: Tensor) -> float:
    """Hungarian-matched accuracy on the images whose label is not -1."""
    visible = labels.cpu().numpy()
    found = clusters.cpu().numpy() if isinstance(clusters, Tensor) else clusters
    return matched_accuracy(found[visible >= 0], visible[visible >= 0])


def brent_class_count(features: Tensor, labels: Tensor, low: int, high: int, seed: int = 0) -> int:
    """GCD's estimate: the k at which plain k-means on all images is most accurate on L."""

    @cache
    def error(k: int) -> float:
        return -labelled_accuracy(kmeans(features, k, seed).clusters, labels)

    high = min(high, len(features))
    if high <= low:
        return low
    return int(minimize_scalar(lambda x: error(int(x)), bounds=(low, high), method="bounded").x)
