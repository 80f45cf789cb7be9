"""Fini et al. A Unified Objective for Novel Class Discovery. ICCV 2021, moved to a ViT; and UNO+,
the GCD paper's adaptation of it, which has no released code."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.plugin import (
    CROP_AND_FLIP,
    Assignment,
    Batch,
    Epoch,
    Setup,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    adamw,
    losses,
    samplers,
    sgd,
    unit,
)
from gcdbench_methods._uno_transform import UNO_AUGMENT

TEMPERATURE = 0.1


class UnoSettings(TrainingSettings):
    pretrain_epochs: NonNegativeInt = 50
    epochs: NonNegativeInt = 100
    batch_size: Annotated[int, Field(ge=2)] = 512
    lr: PositiveFloat = 1e-3
    final_lr_share: Share = 0.1
    weight_decay: NonNegativeFloat = 1.5e-4
    num_heads: PositiveInt = 4
    overcluster_factor: NonNegativeInt = 3
    sinkhorn_iters: PositiveInt = 3
    sinkhorn_eps: PositiveFloat = 0.05
    augment: Literal["gcd", "uno"] = "gcd"


class Prototypes(nn.Module):
    """Cosines with rows that are reset to unit length before each step, outside the gradient."""

    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out, width).uniform_(-1, 1))

    def forward(self, x: Tensor) -> Tensor:
        self.weight.data = unit(self.weight.data)
        return unit(x) @ self.weight.T


def clustering_head(width: int, out: int) -> nn.Module:
    projector = nn.Linear(width, 2048), nn.BatchNorm1d(2048), nn.ReLU(), nn.Linear(2048, 256)
    return nn.Sequential(*projector, Prototypes(256, out))


class Uno(TrainedMethod):
    """Sinkhorn self-labelling, for the ncd protocol (Fini et al., 2021)."""

    name = "uno"
    settings: UnoSettings
    head_losses: Tensor

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return {"overcluster_factor": {"cifar10": 10, "cifar100": 5}.get(setup.dataset or "", 3)}

    @classmethod
    def refusal(cls, setup: Setup) -> str | None:
        return None if setup.only_new else "it needs --protocol ncd. For this protocol, use uno+"

    def notes(self) -> list[str]:
        return ["balance prior"]

    def build(self) -> None:
        s, width, self.k = self.settings, self.encoder.width, self.class_count()
        new = self.k - self.task.num_known
        sizes = [new, s.overcluster_factor * new] if s.overcluster_factor else [new]
        self.known_head = Prototypes(width, self.task.num_known)
        self.heads = nn.ModuleList(
            clustering_head(width, n) for n in sizes for _ in range(s.num_heads)
        )
        self.register_buffer("head_losses", torch.zeros(s.num_heads))

    def stages(self) -> list[Stage]:
        s = self.settings
        common = {
            "optimiser": adamw(s.weight_decay),
            "augment": UNO_AUGMENT if s.augment == "uno" else CROP_AND_FLIP,
        }
        return [
            self.stage(
                "pretrain_epochs", 5, loss=self.known_loss, sampler=samplers.labelled_only, **common
            ),
            self.stage(
                "epochs", 10, before_epoch=self.forget_losses, sampler=samplers.shuffled, **common
            ),
        ]

    def known_loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(
            self.known_head(self.encoder(batch.views)) / TEMPERATURE, batch.labels
        )

    def forget_losses(self, epoch: Epoch) -> None:
        self.head_losses.zero_()

    def loss(self, batch: Batch) -> Tensor:
        """Each view predicts the soft labels of the other, in every head."""
        h, swaps = self.encoder(batch.views), []
        known = self.known_head(h)
        for head in self.heads:
            # One view at a time, for batch norm's sake.
            cosines = torch.cat([known, torch.cat([head(view) for view in h.chunk(2)])], dim=1)
            targets = self.soft_labels(cosines, batch.labels)
            swaps.append(F.cross_entropy(cosines / TEMPERATURE, losses.other_view(targets)))
        self.head_losses += torch.stack(swaps[: self.settings.num_heads]).detach()
        return torch.stack(swaps).mean()

    def soft_labels(self, cosines: Tensor, labels: Tensor) -> Tensor:
        s, first = self.settings, self.task.first_open_class
        by_view, unlabelled = cosines[:, first:].unflatten(0, (2, -1)), (labels < 0).view(2, -1)
        spread = losses.sinkhorn(by_view, s.sinkhorn_eps, s.sinkhorn_iters, among=unlabelled)
        true = labels[:, None] == torch.arange(cosines.shape[1], device=labels.device)
        return true + F.pad(spread.flatten(0, 1), (first, 0))

    def scores(self, h: Tensor, head: int) -> Tensor:
        return torch.cat([self.known_head(h), self.heads[head](h)], dim=1)

    def assign(self) -> Assignment:
        h, task = self.encoder.embed(), self.task
        answers = [
            task.labels.where(task.labelled_mask, self.best_classes(self.scores(h, head)))
            for head in range(self.settings.num_heads)
        ]
        return Assignment(answers[int(self.head_losses.argmin())], unit(h), self.k, answers)


class UnoPlus(Uno):
    """UNO adapted to GCD (a reconstruction; Vaze et al., 2022)."""

    name = "uno+"

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        schedule = {"pretrain_epochs": 0, "epochs": 200, "lr": 0.4, "final_lr_share": 0.0025}
        return schedule | {"batch_size": 128, "num_heads": 5, "augment": "uno"}

    @classmethod
    def refusal(cls, setup: Setup) -> str | None:
        return None

    def notes(self) -> list[str]:
        starved = self.settings.batch_size / 2 < (self.task.num_classes or 0)
        return ["reconstruction", *super().notes()] + [
            "Sinkhorn sees fewer images than K"
        ] * starved

    def stages(self) -> list[Stage]:
        first, second = (
            replace(s, optimiser=sgd(self.settings.weight_decay)) for s in super().stages()
        )
        return [first, replace(second, sampler=samplers.balanced)]
