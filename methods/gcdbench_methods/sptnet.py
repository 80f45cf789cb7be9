"""Wang, Vaze and Han. SPTNet: An Efficient Alternative Framework for Generalized Category
Discovery with Spatial Prompt Tuning. ICLR 2024."""

import math
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from gcdbench.plugin import Batch, Draw, Encoder, Group, Setup, Share, Stage, Tuning, Views, sgd
from gcdbench_methods.simgcd import SimGcd, SimGcdSettings

BORDER_SHARE = 30 / 224  # Of the image's side.
PUBLISHED: dict[str | None, dict[str, Any]] = {
    "cifar10": {"lr": 0.003, "prompt": "rim"},
    "cifar100": {"lr": 0.003, "prompt_lr": 5.0, "prompt": "rim"},
    "imagenet100": {"lr": 0.003, "prompt_lr": 5.0},
    "cub": {"prompt_lr": 25.0, "entropy_weight": 2.0},
    "scars": {"prompt_lr": 10.0},
    "herbarium19": {"lr": 0.01, "prompt_lr": 0.5},
}


class SptNetSettings(SimGcdSettings):
    epochs: NonNegativeInt = 1000
    lr: PositiveFloat = 0.05
    final_lr_share: Share = 0.1
    weight_decay: NonNegativeFloat = 5e-4
    teacher_warmup: NonNegativeInt = 10
    prompt: Literal["rim", "border", "both"] = "both"
    prompt_lr: PositiveFloat = 1.0
    prompt_warmup: NonNegativeInt = 1000  # In steps.
    alternate: bool = True  # Without it, every step trains both the prompt and the model.
    phase_steps: PositiveInt = 20


class PixelPrompt(nn.Module):
    """Learnt values, added to the outermost pixels of every patch and to the image's border."""

    masks: Tensor

    def __init__(self, side: int, patch: int, kind: str) -> None:
        super().__init__()
        rim = _frame(patch, 1).tile(side // patch, side // patch)
        border = _frame(side, round(BORDER_SHARE * side))
        masks = {"rim": [rim], "border": [border], "both": [rim, border]}[kind]
        self.register_buffer("masks", torch.stack(masks)[:, None], persistent=False)
        self.values = nn.Parameter(torch.randn(len(masks), 3, side, side))

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels + (self.masks * self.values).sum(0)

    def before(self, encoder: Encoder, given: tuple[Views | Tensor]) -> Tensor:
        """As a hook, it prompts all views that the encoder reads. Pixels pass as they are."""
        return self(encoder.pixels(given[0])) if isinstance(given[0], Views) else given[0]


class SptNet(SimGcd):
    """A trained SimGCD, tuned in turn with a pixel prompt (Wang et al., 2024)."""

    name = "sptnet"
    starts_from = "simgcd"
    replayable = True
    settings: SptNetSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        return PUBLISHED.get(setup.dataset, {})

    def tuning(self) -> Tuning:
        return Tuning(blocks=self.settings.trained_blocks, pixels=True)

    def build(self) -> None:
        super().build()
        self.prompt = PixelPrompt(self.encoder.resolution, self.encoder.patch, self.settings.prompt)
        self.encoder.register_forward_pre_hook(self.prompt.before)

    def stages(self) -> list[Stage]:
        s = self.settings
        prompt = Group("prompt", s.prompt_lr, sgd(weight_decay=0), self.prompt_factor)
        trained = ["projector", "prototypes", *["encoder"] * bool(s.trained_blocks)]
        groups = [prompt, Group(trained, factor=self.model_factor)]
        optimiser = sgd(s.weight_decay, decay_vectors=False)
        return [self.stage(optimiser=optimiser, groups=groups, prepare=self.mark_model_steps)]

    def mark_model_steps(self, draw: Draw) -> dict[str, NDArray[Any]]:
        """Only the name matters: it gives each kind of step a recording of its own."""
        return {"model_step": np.ones(1, bool)} if self.is_model_step(draw) else {}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        if "model_step" not in batch.extra:
            return super().loss(batch)
        # The two rows of an image are one crop, without the prompt and with it.
        plain = self.encoder.pixels(batch.view(0))
        return self.terms(self.encoder(torch.cat([plain, self.prompt(plain).detach()])), batch)

    def is_model_step(self, draw: Draw) -> bool:
        s, (step, per_epoch) = self.settings, self.optimiser_step(draw)
        if per_epoch >= 2 * s.phase_steps:  # A shorter epoch has no room for both phases.
            step %= per_epoch
        return s.alternate and (step + 1) // s.phase_steps % 2 == 1

    def model_factor(self, draw: Draw) -> float | None:
        if self.settings.alternate and not self.is_model_step(draw):
            return None
        return draw.epoch.stage.learning_rate(draw.epoch.number) / self.settings.lr

    def prompt_factor(self, draw: Draw) -> float | None:
        """A linear rise, then a half cosine. A shortened run passes through both in strides."""
        if self.is_model_step(draw):
            return None
        s, (step, per_epoch) = self.settings, self.optimiser_step(draw)
        stride = s.epochs * draw.epoch.steps / draw.epoch.stage_steps
        if (past_warmup := step * stride - s.prompt_warmup) < 0:
            return min((step + 1) * stride / s.prompt_warmup, 1)
        return (1 + math.cos(math.pi * past_warmup / (s.epochs * per_epoch - s.prompt_warmup))) / 2

    def optimiser_step(self, draw: Draw) -> tuple[int, int]:
        """The one that this batch serves, counted from 0, and how many an epoch has."""
        epoch, batch = divmod(draw.step, draw.epoch.steps)
        per_epoch = math.ceil(draw.epoch.steps / self.settings.batches_per_step)
        return epoch * per_epoch + batch // self.settings.batches_per_step, per_epoch


def _frame(side: int, thickness: int) -> Tensor:
    mask = torch.ones(side, side)
    mask[thickness:-thickness, thickness:-thickness] = 0
    return mask
