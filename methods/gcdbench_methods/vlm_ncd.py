"""VLM-NCD: Novel Class Discovery with Vision-Based Large Language Models. arXiv 2512.10262.

The paper has no code and leaves much open, so this is a reconstruction. See docs/methods.md.
"""

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from gcdbench.plugin import (
    Assignment,
    Batch,
    Setup,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    WideHead,
    adamw,
    kmeans,
    losses,
    sgd,
    unit,
)


class VlmNcdSettings(TrainingSettings):
    finetune: bool = True
    epochs: NonNegativeInt = 100
    lr: PositiveFloat = 5e-5
    optimiser: Literal["adamw", "sgd"] = "adamw"
    supervised_weight: Share = 0.25
    use_text: bool = True
    top_k: PositiveInt = 4
    text_weight: NonNegativeFloat = 1.0
    assign: Literal["sskmeans", "two_stage"] = "sskmeans"
    threshold_quantile: Share = 0.1


class VlmNcd(TrainedMethod):
    """CLIP joined with retrieved captions (a reconstruction)."""

    name = "vlm-ncd"
    backbone = "clip"
    replayable = True
    after_training = (
        "captions",
        "use_text",
        "top_k",
        "text_weight",
        "assign",
        "threshold_quantile",
    )
    settings: VlmNcdSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        # CLIP does not bear low resolution, so tuning it is not quick.
        chosen: dict[str, Any] = {"finetune": setup.preset != "quick"}
        if setup.backbone.startswith("dino"):  # The paper's DINO rows are DINO as GCD trains it.
            chosen |= {"optimiser": "sgd", "lr": 0.1, "epochs": 200, "supervised_weight": 0.35}
        return chosen

    def notes(self) -> list[str]:
        return ["reconstruction"] + ([] if self.settings.finetune else ["frozen variant"])

    def captions_per_image(self) -> int:
        s = self.settings
        return s.top_k if s.use_text or s.assign == "two_stage" else 0

    def build(self) -> None:
        self.head = WideHead(self.encoder.width)

    def stages(self) -> list[Stage]:
        s = self.settings
        optimiser = adamw if s.optimiser == "adamw" else sgd
        return [self.stage(optimiser=optimiser(s.weight_decay))] if s.finetune else []

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        z = self.head(self.encoder(batch.views))
        return losses.gcd_terms(z, batch.labels, self.settings.supervised_weight)

    def embed(self) -> Tensor:
        s, image = self.settings, super().embed()
        return (
            unit(torch.cat([image, s.text_weight * self.text_view()], dim=1))
            if s.use_text
            else image
        )

    def assign(self) -> Assignment:
        features = self.embed()
        if self.settings.assign == "two_stage" and not self.task.first_open_class:
            return self.filter_then_cluster(features, self.text_view())
        return self.cluster(features)

    def text_view(self) -> Tensor:
        return unit(self.task.captions(self.settings.top_k).vectors.mean(1))

    def filter_then_cluster(self, features: Tensor, text: Tensor) -> Assignment:
        """Images close to a known class's text prototype join it. k-means groups the rest."""
        task, k, labelled = self.task, self.class_count(features), self.task.labelled_mask
        classes, members, sizes = task.labels[labelled].unique(
            return_inverse=True, return_counts=True
        )
        sums = F.one_hot(members).T.float() @ text[labelled]
        to_own = F.cosine_similarity(text[labelled], sums[members] - text[labelled])
        to_own = to_own[sizes[members] > 1]
        threshold = to_own.quantile(self.settings.threshold_quantile) if len(to_own) else torch.inf

        similarity, nearest = (text[~labelled] @ unit(sums).T).max(1)
        clusters, new = classes[nearest], k - len(classes)
        if new:
            rest = similarity.argsort(stable=True)[: max(int((similarity < threshold).sum()), new)]
            clusters[rest] = (
                task.num_known + kmeans(features[~labelled][rest], new, task.seed).clusters
            )
        return Assignment(task.labels.masked_scatter(~labelled, clusters), features, k)
