"""Hyperbolic geometry in the Poincare ball.

Distances near the rim depend on digits that bf16 lacks, so nothing here computes below fp32.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.errors import GcdbenchError
from gcdbench.parts.losses import distances

_GUARD = 1e-5  # Keeps denominators from 0, and the argument of artanh from 1.
_RIM = 0.999  # No point lies further out than this share of the radius.


@dataclass(frozen=True)
class PoincareBall:
    """The ball of curvature -`curvature`, whose radius is `curvature` ** -0.5. Points and vectors
    are rows."""

    curvature: float

    def __post_init__(self) -> None:
        if not self.curvature > 0:
            raise GcdbenchError(f"A ball needs a curvature above 0, not {self.curvature}.")

    def place(self, vectors: Tensor, clip_radius: float) -> Tensor:
        """The points for features, which are first shortened to at most `clip_radius`."""
        vectors = _precise(vectors)
        share = (clip_radius / (_lengths(vectors) + _GUARD)).clamp_max(1)
        return self.keep(self.exp(vectors * share))

    def exp(self, vectors: Tensor) -> Tensor:
        """The exponential map at the origin."""
        reach = self._reach(vectors)
        return vectors * (reach.tanh() / reach)

    def log(self, points: Tensor) -> Tensor:
        """The inverse of `exp`."""
        reach = self._reach(points)
        return points * (_artanh(reach) / reach)

    def keep(self, points: Tensor) -> Tensor:
        """Points on or beyond the rim move just inside it."""
        return points * (_RIM / self._reach(points)).clamp_max(1)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """Mobius addition, row by row."""
        x, y = _precise(x), _precise(y)
        xx, yy, xy = (
            self.curvature * (a * b).sum(-1, keepdim=True) for a, b in ((x, x), (y, y), (x, y))
        )
        return ((1 + 2 * xy + yy) * x + (1 - xx) * y) / (1 + 2 * xy + xx * yy + _GUARD)

    def distances(self, points: Tensor) -> Tensor:
        """[N, N]: the length of the geodesic between each two points."""
        root = self.curvature**0.5
        scaled = root * _precise(points)
        with torch.autocast(points.device.type, enabled=False):
            gaps = distances(scaled, scaled)
        # The length of add(-x, y) follows from these, without an [N, N, width] tensor.
        room = 1 - scaled.square().sum(1)
        denominator = room[:, None] * room + gaps.square()
        return 2 / root * _artanh(gaps * denominator.sqrt() / (denominator + _GUARD))

    def _reach(self, rows: Tensor) -> Tensor:
        """Each row's length, as a share of the radius."""
        return self.curvature**0.5 * _lengths(_precise(rows)).clamp_min(_GUARD)


class PoincareLinear(nn.Linear):
    """A linear layer from points of `ball` to points of `ball` (Ganea et al., 2018). Its bias is
    added at `bias_curvature`, by default the ball's. Unlike a plain layer, it stays in fp32."""

    def __init__(
        self, width: int, out: int, ball: PoincareBall, bias_curvature: float | None = None
    ) -> None:
        super().__init__(width, out)
        self.ball = ball
        self.bias_ball = ball if bias_curvature is None else PoincareBall(bias_curvature)

    def forward(self, input: Tensor) -> Tensor:
        ball = self.ball
        with torch.autocast(input.device.type, enabled=False):
            turned = ball.keep(ball.exp(F.linear(ball.log(input), self.weight)))
        return ball.keep(self.bias_ball.add(turned, ball.exp(self.bias)))


def _precise(rows: Tensor) -> Tensor:
    return rows.to(torch.promote_types(rows.dtype, torch.float32))


def _lengths(rows: Tensor) -> Tensor:
    return rows.norm(dim=-1, keepdim=True)


def _artanh(x: Tensor) -> Tensor:
    """The cap lets the gradient through, so that the farthest points can still be drawn in."""
    return (x - (x - (1 - _GUARD)).clamp_min(0).detach()).atanh()
