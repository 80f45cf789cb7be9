"""A stage's optimisers, and the rate that each has at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from gcdbench.authoring.stage import Draw, Group, Stage
from gcdbench.errors import GcdbenchError


@dataclass(frozen=True)
class _Member:
    optimiser: torch.optim.Optimizer
    group: Group
    shares: list[float]  # Of the stage's rate, for each of the optimiser's parameter groups.


class Optimisers:
    def __init__(self, method: nn.Module, stage: Stage, epochs: int) -> None:
        left = {name: p for name, p in method.named_parameters() if p.requires_grad}
        self.parameters = list(left.values())
        self._stage, self._peak = stage, max(map(stage.learning_rate, range(epochs)))
        self._members = [self._member(group, _take(group, left)) for group in stage.groups]
        if left:
            self._members.append(self._member(Group(()), list(left.values())))

    def step(self, draw: Draw) -> None:
        scheduled = self._stage.learning_rate(draw.epoch.number)
        for member in self._members:
            factor = member.group.factor(draw) if member.group.factor else 1
            if factor is not None:
                rate = factor * self._peak if member.group.factor else scheduled
                for group, share in zip(member.optimiser.param_groups, member.shares, strict=True):
                    group["lr"] = rate * share
                member.optimiser.step()
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> list[dict[str, Any]]:
        return [member.optimiser.state_dict() for member in self._members]

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> None:
        for member, state in zip(self._members, states, strict=True):
            member.optimiser.load_state_dict(state)

    def _member(self, group: Group, parameters: list[nn.Parameter]) -> _Member:
        optimiser = (group.optimiser or self._stage.optimiser)(parameters)
        rates = [float(each["lr"]) for each in optimiser.param_groups]
        if all(rate == optimiser.defaults.get("lr") for rate in rates):  # None has one of its own.
            rates = [self._peak if group.lr is None else group.lr] * len(rates)
        return _Member(optimiser, group, [rate / (self._peak or 1) for rate in rates])


def _take(group: Group, left: dict[str, nn.Parameter]) -> list[nn.Parameter]:
    taken = []
    for prefix in [group.names] if isinstance(group.names, str) else group.names:
        if not (names := [name for name in left if f"{name}.".startswith(f"{prefix}.")]):
            choices = ", ".join(dict.fromkeys(".".join(name.split(".")[:2]) for name in left))
            raise GcdbenchError(f"No parameter is left for the group '{prefix}', only: {choices}.")
        taken += [left.pop(name) for name in names]
    return taken
