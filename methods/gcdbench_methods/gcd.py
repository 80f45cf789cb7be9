"""Vaze, Han, Vedaldi and Zisserman. Generalized Category Discovery. CVPR 2022."""

from typing import Literal

from torch import Tensor, nn

from gcdbench.plugin import (
    Assignment,
    Batch,
    Share,
    TrainedMethod,
    TrainingSettings,
    WideHead,
    losses,
    unit,
)


class GcdSettings(TrainingSettings):
    supervised_weight: Share = 0.35  # 0 and 1 each leave one loss.
    head: bool = True
    contrast_unlabelled_only: bool = False
    assign: Literal["sskmeans", "kmeans"] = "sskmeans"


class Gcd(TrainedMethod):
    """Contrastive fine-tuning, then k-means (Vaze et al., 2022)."""

    name = "gcd"
    replayable = True
    after_training = ("assign",)
    settings: GcdSettings

    def build(self) -> None:
        self.head: nn.Module = WideHead(self.encoder.width) if self.settings.head else nn.Identity()

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.terms(self.encoder(batch.views), batch)

    def terms(self, h: Tensor, batch: Batch) -> dict[str, Tensor]:
        z, weight = unit(self.head(h)), self.settings.supervised_weight
        return losses.gcd_terms(z, batch.labels, weight, self.contrasted(batch))

    def contrasted(self, batch: Batch) -> Tensor | None:
        """The rows of the unsupervised loss, or None for all."""
        return batch.labels < 0 if self.settings.contrast_unlabelled_only else None

    def assign(self) -> Assignment:
        return self.cluster(self.embed(), anchored=self.settings.assign == "sskmeans")
