"""Liu, He and Han. Hyperbolic Category Discovery. CVPR 2025. Its recipe on top of GCD."""

from typing import Any, Literal

from pydantic import PositiveFloat
from torch import Tensor, nn

from gcdbench.plugin import Batch, PoincareBall, Setup, Share, TrainingSettings, losses, mlp, unit
from gcdbench_methods.gcd import Gcd, GcdSettings

FINE_GRAINED = ("cub", "scars", "aircraft", "herbarium19")
ON_FINE_GRAINED = {"curvature": 0.1, "clip_radius": 1.2, "distance_weight": 1.0}


class BallSettings(TrainingSettings):
    supervised_weight: Share = 0.35
    curvature: PositiveFloat = 0.01
    clip_radius: PositiveFloat = 1.0
    distance_weight: Share = 0.5  # In the last epoch. 0 leaves the losses on angles.
    angle_temperature: PositiveFloat = 1.0  # A factor on the temperatures of both those losses.


class HypGcdSettings(BallSettings, GcdSettings):
    assign: Literal["sskmeans", "kmeans"] = "kmeans"


def ball_terms(
    points: Tensor, batch: Batch, s: BallSettings, among: Tensor | None = None
) -> dict[str, Tensor]:
    """GCD's losses on angles and on hyperbolic distances. Training moves towards the second."""
    z, on_distance = unit(points), s.distance_weight * (batch.epoch.number + 1) / s.epochs
    terms = {}
    for kind, share, similarities in (
        ("angle", 1 - on_distance, z @ z.T / s.angle_temperature),
        ("distance", on_distance, -PoincareBall(s.curvature).distances(points)),
    ):
        unsupervised = losses.info_nce_on_logits(similarities, among)
        supervised = losses.sup_con_on_logits(similarities / losses.TEMPERATURE, batch.labels)
        terms[f"{kind}_info_nce"] = share * (1 - s.supervised_weight) * unsupervised
        terms[f"{kind}_sup_con"] = share * s.supervised_weight * supervised
    return terms


class HypGcd(Gcd):
    """GCD in the Poincare ball (Liu et al., 2025)."""

    name = "hyp-gcd"
    replayable = True
    after_training = ("assign",)
    settings: HypGcdSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return ON_FINE_GRAINED if setup.dataset in FINE_GRAINED else {}

    def build(self) -> None:
        self.head = mlp(self.encoder.width) if self.settings.head else nn.Identity()

    def terms(self, h: Tensor, batch: Batch) -> dict[str, Tensor]:
        s = self.settings
        points = PoincareBall(s.curvature).place(self.head(h), s.clip_radius)
        return ball_terms(points, batch, s, self.contrasted(batch))
