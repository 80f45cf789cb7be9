"""Placing new points in clusters that exist."""

from typing import NamedTuple

import torch
from torch import Tensor

from gcdbench.runtime.matmul import inner


class Centres(NamedTuple):
    clusters: Tensor  # [K]: those that hold a point.
    means: Tensor  # [K, D]

    @classmethod
    def of(cls, features: Tensor, clusters: Tensor) -> "Centres":
        """On the host, where a scatter adds in a fixed order."""
        used, members, sizes = clusters.cpu().unique(return_inverse=True, return_counts=True)
        sums = torch.zeros(len(used), features.shape[1]).index_add_(
            0, members, features.float().cpu()
        )
        return cls(used, sums / sizes[:, None])

    def nearest(self, features: Tensor) -> Tensor:
        means = self.means.to(features.device)
        scores = inner(features.float(), -2 * means, means.square().sum(1))
        return self.clusters.to(features.device)[scores.argmin(1)]
