"""Smoothing over a nearest-neighbour graph."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gcdbench.parts.index import nearest_others


class NeighbourGraph:
    """Each point's k nearest others. One that does not return the favour weighs `one_sided`."""

    def __init__(self, features: Tensor, k: int, one_sided: float = 0.3) -> None:
        self.neighbours = nearest_others(features, k)
        points = torch.arange(len(features), device=features.device)
        mutual = (self.neighbours[self.neighbours] == points[:, None, None]).any(2)
        self.weights = torch.where(mutual, 1.0, one_sided)

    def smooth(self, values: Tensor, steps: int) -> Tensor:
        """Replace each row by the weighted mean of itself and its neighbours, `steps` times."""
        total = 1 + self.weights.sum(1, keepdim=True)
        for _ in range(steps):
            pulled = F.embedding_bag(
                self.neighbours, values, per_sample_weights=self.weights, mode="sum"
            )
            values = (values + pulled) / total
        return values
