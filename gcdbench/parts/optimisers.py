"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

MakeOptimiser = Callable[[list[nn.Parameter]], torch.optim.Optimizer]


def sgd(weight_decay: float, decay_vectors: bool = True) -> MakeOptimiser:
    """SGD with momentum 0.9. Without `decay_vectors`, biases and norm gains get no weight decay."""

    def make(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim > 1]},
            {
                "params": [p for p in parameters if p.ndim <= 1],
                "weight_decay": weight_decay * decay_vectors,
            },
        ]
        optimiser = torch.optim.SGD(groups, momentum=0.9, weight_decay=weight_decay, fused=True)
        for parameter in parameters:  # The fused step fails if one gets its first gradient late.
            optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser

    return make


def adamw(weight_decay: float) -> MakeOptimiser:
    """AdamW with torch's usual betas."""
    return lambda parameters: torch.optim.AdamW(parameters, weight_decay=weight_decay, fused=True)


def cosine(peak: float, final: float, epochs: int, warmup: int = 0) -> Callable[[float], float]:
    """The rate at each epoch: linear from `final` to `peak` during warm-up, then a half cosine."""
    warmup = min(warmup, epochs - 1)
    warmup = warmup if warmup >= 2 else 0

    def rate(epoch: float) -> float:
        if epoch < warmup:
            return final + (peak - final) * min(epoch / (warmup - 1), 1)
        return (
            final
            + (peak - final) * (1 + math.cos(math.pi * (epoch - warmup) / (epochs - warmup))) / 2
        )

    return rate
