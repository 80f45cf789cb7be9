"""An example with a moving-average teacher, on weak and strong views."""

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor, nn

from gcdbench.plugin import (
    CROP_AND_FLIP,
    Augment,
    Batch,
    Draw,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    follow,
    frozen_copy,
    losses,
    mlp,
    unit,
)


def strong(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """The harness then crops `size` pixels from this, and may flip them."""
    side = int(size * rng.uniform(1, 1.6))
    return ImageEnhance.Brightness(ImageOps.cover(image, (side, side))).enhance(
        rng.uniform(0.6, 1.4)
    )


class MeanTeacherSettings(TrainingSettings):
    momentum: Share = 0.99


class MeanTeacher(TrainedMethod):
    """GCD's losses, and a student that sees the strong view as its teacher sees the weak one."""

    name = "mean-teacher"
    replayable = True
    settings: MeanTeacherSettings

    def build(self) -> None:
        self.head = mlp(self.encoder.width)
        self.teacher = frozen_copy(self.student())

    def student(self) -> nn.Module:
        return nn.Sequential(self.encoder, self.head)

    def stages(self) -> list[Stage]:
        views = [CROP_AND_FLIP, Augment(transform=strong)]
        return [self.stage(augment=views, after_step=self.update_teacher)]

    def update_teacher(self, draw: Draw) -> None:
        follow(self.teacher, self.student(), self.settings.momentum)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        z = unit(self.head(self.encoder(batch.views)))  # All weak views, then all strong ones.
        with torch.no_grad():
            targets = unit(self.teacher(batch.view(0)))
        agreement = (z[len(targets) :] * targets).sum(1).mean()
        return losses.gcd_terms(z, batch.labels) | {"teacher": 1 - agreement}
