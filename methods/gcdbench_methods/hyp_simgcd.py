"""Liu, He and Han. Hyperbolic Category Discovery. CVPR 2025. Its recipe on top of SimGCD."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import PositiveFloat
from torch import Tensor

from gcdbench.plugin import (
    Assignment,
    Batch,
    Group,
    PoincareBall,
    PoincareLinear,
    Setup,
    Stage,
    adamw,
    unit,
)
from gcdbench_methods.hyp_gcd import FINE_GRAINED, ON_FINE_GRAINED, BallSettings, ball_terms
from gcdbench_methods.simgcd import SimGcd, SimGcdSettings

# The clip radius and the angles' temperature. Herbarium19 has no script, and follows Aircraft.
WITH_DINO = {"cub": (2.0, 0.3), "scars": (1.2, 0.3), "aircraft": (2.3, 0.4)}
WITH_DINOV2 = {"cub": (1.2, 0.4), "scars": (1.2, 0.35), "aircraft": (2.0, 0.4)}


class HypSimGcdSettings(BallSettings, SimGcdSettings):
    classifier_input: Literal["backbone"] = "backbone"  # It has no projector.
    classifier_lr: PositiveFloat = 0.01
    bias_curvature: Literal["official", "ball"] = "official"  # Officially 1, whatever the ball's.


class HypSimGcd(SimGcd):
    """SimGCD in the Poincare ball (Liu et al., 2025)."""

    name = "hyp-simgcd"
    replayable = True
    settings: HypSimGcdSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        if setup.dataset not in FINE_GRAINED:
            return {}
        scripts = WITH_DINOV2 if setup.backbone.startswith("dinov2") else WITH_DINO
        radius, temperature = scripts.get(setup.dataset, scripts["aircraft"])
        return ON_FINE_GRAINED | {"clip_radius": radius, "angle_temperature": temperature}

    def build(self) -> None:
        self.k, self.ball = self.class_count(), PoincareBall(self.settings.curvature)
        bias_curvature = 1.0 if self.settings.bias_curvature == "official" else None
        self.classifier = PoincareLinear(self.encoder.width, self.k, self.ball, bias_curvature)

    def stages(self) -> list[Stage]:
        # Its weights are unconstrained, so the paper's Riemannian Adam is plain Adam.
        constant_adam = Group("classifier", self.settings.classifier_lr, adamw(0), lambda _: 1.0)
        return [replace(stage, groups=[constant_adam]) for stage in super().stages()]

    def terms(self, h: Tensor, batch: Batch) -> dict[str, Tensor]:
        s = self.settings
        points = self.ball.place(h, s.clip_radius)
        scores = self.classifier(points if s.joint_training else points.detach())
        return ball_terms(points, batch, s) | self.classifier_terms(scores, batch)

    def embed(self) -> Tensor:
        """The clipped features, in units of the clip radius. So they have unit length, unless that
        radius is set beyond the backbone's own features, whose length then counts."""
        h = self.encoder.embed()
        return h / h.norm(dim=1, keepdim=True).clamp_min(self.settings.clip_radius)

    def scores(self, features: Tensor) -> Tensor:
        radius = self.settings.clip_radius
        return self.classifier(self.ball.place(radius * features, radius))

    def assign(self) -> Assignment:
        features = self.embed()
        return Assignment(self.best_classes(self.scores(features)), unit(features), self.k)

    def predict(self, features: Tensor) -> Tensor:
        return self.scores(features).argmax(1)
