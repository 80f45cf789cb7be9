"""How large graph-gcd expects its clusters to be, and soft labels that respect that."""

from typing import Literal

import torch
from torch import Tensor

from gcdbench.plugin import Task

SLACK = 5.0  # How fast the prior gives way as it grows uncertain.
UNKNOWN_VARIANCE = 0.2
BALANCING_STEPS = 8

Sizes = Literal["like the labels", "unknown", "even"]


class SizePrior:
    """Class sizes are taken to be gamma-distributed, and label counts Poisson around them. Counts
    that vary more than chance explains then reveal a long tail, and loosen the prior."""

    def __init__(self, task: Task, k: int, sizes: Sizes) -> None:
        counts = task.labels[task.labelled_mask].bincount(minlength=k).float()
        seen, mean = counts > 0, counts[counts > 0].mean()
        if sizes == "like the labels" and seen.sum() > 1:
            spread = ((counts[seen].var() - mean) / mean**2).clamp_min(0)
            relative = torch.where(seen, (1 + spread * counts) / (1 + spread * mean), 1.0)
            variance = spread / (1 + spread * counts)
        else:
            relative = torch.ones_like(counts)
            variance = relative * UNKNOWN_VARIANCE * (sizes != "even")
        wanted = (relative / relative.sum() * len(task) - counts).clamp_min(1)
        wanted[: task.first_open_class] = 1e-30
        self.wanted = wanted / wanted.sum() * (~task.labelled_mask).sum()  # Images of U.
        self.firmness = 1 / (1 + SLACK * variance)

    def balance(self, logits: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Soft labels for U, with each cluster drawn towards its expected size as far as that is
        certain (unbalanced Sinkhorn). `offsets` carries the log scalings between rounds."""
        odds = logits.softmax(1)
        for _ in range(BALANCING_STEPS):
            sizes = (1 / (odds @ offsets.exp()).clamp_min(1e-30)) @ odds
            gaps = self.wanted.log() - sizes.clamp_min(1e-30).log()
            offsets = (self.firmness * gaps).clamp(-30, 30)
        return (logits + offsets).softmax(1), offsets
