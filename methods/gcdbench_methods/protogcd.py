"""Ma, Zhu, Zhang and Liu. ProtoGCD: Unified and Unbiased Prototype Learning for Generalized
Category Discovery. TPAMI 2025."""

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from gcdbench.plugin import Batch, GcdbenchError, Setup, inner, losses, unit
from gcdbench_methods.simgcd import (
    FIRST_TEACHER_TEMPERATURE,
    STUDENT_TEMPERATURE,
    SimGcd,
    SimGcdSettings,
)

PUBLISHED: dict[str | None, dict[str, Any]] = {"cub": {"separation_weight": 0.05}}


class ProtoGcdSettings(SimGcdSettings):
    entropy_weight: NonNegativeFloat = 2.0
    teacher_warmup: NonNegativeInt = 0
    separation_weight: NonNegativeFloat = 0.1
    hard_share: Literal["ramp", "none", "all"] = "ramp"
    ramp_epochs: PositiveInt | None = None  # By default, half of `epochs`.


class ProtoGcd(SimGcd):
    """SimGCD with ever harder targets and separated prototypes (Ma et al., 2025)."""

    name = "protogcd"
    replayable = True
    teacher_temperatures = FIRST_TEACHER_TEMPERATURE, 0.05
    settings: ProtoGcdSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return PUBLISHED.get(setup.dataset, {})

    def build(self) -> None:
        super().build()
        if self.k < 2:
            raise GcdbenchError(f"{self.name} needs at least two classes, and K is {self.k}.")

    def targets(self, cosines: Tensor, batch: Batch) -> Tensor:
        """In each view, the rows whose best class leads by the most become one-hot."""
        soft = super().targets(cosines, batch)
        best, classes = soft.topk(2)
        lead = (best[:, 0] / (best[:, 1] + 1e-6)).view(2, -1)
        surest = lead.topk(int(lead.shape[1] * self.hard_share(batch.epoch.number))).indices
        is_hard = torch.zeros_like(lead, dtype=torch.bool).scatter_(1, surest, True)
        hard = torch.zeros_like(soft).scatter_(1, classes[:, :1], 1.0)
        return hard.where(is_hard.view(-1, 1), soft)

    def hard_share(self, epoch: float) -> float:
        s = self.settings
        last = (s.ramp_epochs or s.epochs // 2) - 1
        ramp = min(epoch / last, 1) if last > 0 else 1
        return {"ramp": ramp, "none": 0, "all": 1}[s.hard_share]

    def added_terms(self, h: Tensor, cosines: Tensor, batch: Batch) -> dict[str, Tensor]:
        s, w = self.settings, unit(self.prototypes.weight)
        closeness = (inner(w, w) / STUDENT_TEMPERATURE).exp()
        crowding = losses.masked_mean(closeness, ~losses.itself(w)).log().mean()
        return {"separation": (1 - s.supervised_weight) * s.separation_weight * crowding}
