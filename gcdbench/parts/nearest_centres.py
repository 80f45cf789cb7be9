"""Each point's nearest centre, found again and again while the centres move.

S starts of k-means share N points, and have K centres each.
"""

from typing import Protocol

from torch import Tensor

from gcdbench.parts.workload import workload
from gcdbench.runtime.matmul import inner

FP32_ERROR = 4e-6  # Of a squared distance by matrix product, relative to the squared norms.


class Points:
    def __init__(self, vectors: Tensor) -> None:
        self.vectors, self.norms = vectors.contiguous(), vectors.norm(dim=1).square()
        self.workload = workload(vectors)

    def __len__(self) -> int:
        return len(self.vectors)

    def scores(self, centres: Tensor) -> Tensor:
        """[..., N]: squared distances from centres [..., D], less each point's squared norm."""
        flat = centres.flatten(0, -2)
        table = inner(-2 * flat, self.vectors).add_(flat.square().sum(1, keepdim=True))
        return table.unflatten(0, centres.shape[:-1])


class Search(Protocol):
    def nearest(self, centres: Tensor) -> Tensor:
        """[S, N], for centres [S, K, D]."""

    def keep(self, starts: Tensor) -> None:
        """Forget the other starts."""


class Table:
    """Every score of every start. One product renews those of the centres that moved."""

    scores: Tensor  # [S, K, N]

    def __init__(self, points: Points) -> None:
        self.points = points
        self.centres: Tensor | None = None

    def nearest(self, centres: Tensor) -> Tensor:
        if self.centres is None:
            self.scores = self.points.scores(centres)
        else:
            moved = (centres != self.centres).any(2).nonzero(as_tuple=True)
            self.scores[moved] = self.points.scores(centres[moved])
        self.centres = centres
        return self.scores.min(1).indices

    def keep(self, starts: Tensor) -> None:
        assert self.centres is not None
        self.scores, self.centres = self.scores[starts], self.centres[starts]
