"""Linear maps that make distances between features say more about class."""

import torch
from torch import Tensor

from gcdbench.runtime.matmul import inner


def principal_whitening(centred: Tensor, dimensions: int = 256, power: float = 0.2) -> Tensor:
    """[D, dimensions]: the leading components, each divided by its variance to this power.

    A power of 0.5 would whiten fully, and raise noise to the level of the signal.
    """
    variances, axes = torch.linalg.eigh(inner(centred.T, centred.T).double())
    variances = variances[-dimensions:].clamp_min(1e-4 * variances[-1] + 1e-12)
    return (axes[:, -dimensions:] / variances**power).float()


def within_class_whitening(features: Tensor, labels: Tensor, shrinkage: float = 0.5) -> Tensor:
    """[D, D]: shrinks the directions in which classes vary within themselves. Labels of -1 take no
    part. With few points for each dimension, it stays close to a plain scaling."""
    features, width = features[labels >= 0], features.shape[1]
    _, members, sizes = labels[labels >= 0].unique(return_inverse=True, return_counts=True)
    means = features.new_zeros(len(sizes), width).index_add_(0, members, features) / sizes[:, None]
    residuals = features - means[members]
    scatter = inner(residuals.T, residuals.T)
    scatter *= width / scatter.trace().clamp_min(1e-9)
    scatter.diagonal().add_(shrinkage + 2 * width / (len(features) - len(sizes) + 1))
    return torch.linalg.inv(torch.linalg.cholesky(scatter)).T
