"""An epoch's losses and logged values. They stay on the device until they are read."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from gcdbench.authoring.method import Method, take_logged
from gcdbench.runtime.compute import Compute
from gcdbench.training.step import LOGGED, LOSS, TERM, Figures, figures


class Tally:
    def __init__(self, compute: Compute) -> None:
        self._compute = compute
        self._steps: list[tuple[float, Figures]] = []

    def add(self, step: float, found: Figures) -> None:
        self._steps.append((step, found))

    def add_logged(self, step: float, method: Method) -> None:
        """What the method logged outside its loss, which is the same in every process."""
        if (logged := take_logged(method)) and not self._compute.rank:
            named = [((LOGGED, name), value) for name, value in logged]
            self.add(step, figures(named, self._compute.device))

    def latest(self) -> str:
        for _, (names, values) in reversed(self._steps):
            if names[0] == LOSS:
                shown = zip(names, values.tolist(), strict=True)
                return describe({name or kind: value for (kind, name), value in shown})
        return ""

    def means(self) -> tuple[float | None, dict[str, float], dict[str, float]]:
        """Of the loss, of its terms, and of what was logged. This is the epoch's one GPU wait."""
        by_name = defaultdict(list)
        for _, named in sorted(self._from_every_rank(), key=lambda step: step[0]):
            for name, value in named:
                by_name[name].append(value)
        means = {name: torch.tensor(values).mean().item() for name, values in by_name.items()}
        terms, logged = (
            {
                n: float(f"{v:.6g}")
                for (kind, n), v in means.items()
                if kind == wanted and math.isfinite(v)
            }
            for wanted in (TERM, LOGGED)
        )
        return means.get(LOSS), terms, logged

    def _from_every_rank(self) -> list[tuple[float, list[tuple[tuple[str, str], float]]]]:
        tensors: list[Tensor] = [found.values for _, found in self._steps]
        values = iter(torch.cat(tensors).tolist() if tensors else [])
        own = [
            (step, [(name, next(values)) for name in found.names]) for step, found in self._steps
        ]
        return [step for steps in self._compute.gather(own) for step in steps]


def describe(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in values.items())
