"""Choi, Kang and Cho. Contrastive Mean-Shift Learning for Generalized Category Discovery.
CVPR 2024."""

from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.plugin import (
    Assignment,
    Batch,
    Cosine,
    Epoch,
    Index,
    Setup,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    Tree,
    labelled_accuracy,
    losses,
    mlp,
    nearest_others,
    unit,
    ward,
)

MOST_ROUNDS, ROUND_PATIENCE, SCAN_PATIENCE = 20, 2, 50
FINE_GRAINED = ("cub", "scars", "aircraft", "herbarium19")


class CmsSettings(TrainingSettings):
    lr: PositiveFloat = 0.01
    temperature: PositiveFloat = 0.3
    supervised_weight: Share = 0.35
    k_neighbours: PositiveInt = 8
    alpha: Share = 0.5
    train_shift: bool = True
    inference_shift: bool = True
    assign: Literal["ward", "sskmeans"] = "ward"


class Cms(TrainedMethod):
    """Contrastive mean-shift, then Ward clustering (Choi et al., 2024)."""

    name = "cms"
    replayable = True
    after_training = ("inference_shift", "assign")
    settings: CmsSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        if setup.dataset in FINE_GRAINED:
            return {"lr": 0.05, "final_lr_share": 0.005, "temperature": 0.25}
        return {}

    def build(self) -> None:
        self.head = nn.Sequential(mlp(self.encoder.width), Cosine(256, 768))

    def project(self, features: Tensor) -> Tensor:
        return torch.cat([unit(self.head(rows)) for rows in features.split(4096)])

    def stages(self) -> list[Stage]:
        if not self.settings.train_shift:
            return [self.stage()]
        return [self.stage(before_epoch=self.fill_bank, views_before_epoch=2)]

    def fill_bank(self, epoch: Epoch) -> None:
        self.bank = Index(self.project(self.encoder.embed(epoch.views(count=2))))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        s = self.settings
        shifted = v = self.project(self.encoder(batch.views))
        if s.train_shift:
            neighbours = self.bank.search(v, s.k_neighbours + 1)[1][:, 1:]
            shifted = v.lerp(self.bank.vectors[neighbours].mean(1), s.alpha)
        # Unlike InfoNCE, the norm passes no gradient and the positive is not in the denominator.
        z = shifted / shifted.norm(dim=1, keepdim=True).detach()
        positive = losses.other_view(losses.itself(z))
        log_ratio = losses.log_softmax_among(z @ z.T / s.temperature, ~positive & ~losses.itself(z))
        mean_shift = -losses.masked_mean(log_ratio, positive).mean()
        return {
            "mean_shift": (1 - s.supervised_weight) * mean_shift,
            "sup_con": s.supervised_weight * losses.sup_con(v, batch.labels),
        }

    def embed(self) -> Tensor:
        return self.project(self.encoder.embed())

    def assign(self) -> Assignment:
        task, v = self.task, self.embed()
        tree = ward(v)
        k = task.num_classes or self.scan_class_count(tree)
        v, tree = self.best_round(v, tree, k) if self.settings.inference_shift else (v, tree)
        if self.settings.assign == "sskmeans":
            return self.cluster(v, k=k)
        if task.first_open_class:
            return self.cluster_apart(v, k, lambda rows, count: ward(rows).cut(count))
        return Assignment(torch.from_numpy(tree.cut(k)), v, k)

    def best_round(self, v: Tensor, tree: Tree, k: int) -> tuple[Tensor, Tree]:
        """Shift all points for as long as that helps on L. Ties go to the later round."""
        kept, best, stale = (v, tree), 0.0, 0
        for round_number in range(MOST_ROUNDS):
            if round_number:
                neighbours = nearest_others(v, self.settings.k_neighbours)
                v = unit(v.lerp(F.embedding_bag(neighbours, v, mode="mean"), self.settings.alpha))
                tree = ward(v)
            accuracy = labelled_accuracy(tree.cut(k), self.task.labels)
            stale = 0 if accuracy > best else stale + 1
            if accuracy >= best:
                kept, best = (v, tree), accuracy
            if stale == ROUND_PATIENCE:
                break
        return kept

    def scan_class_count(self, tree: Tree) -> int:
        """The cut that is most accurate on L, the smallest on ties."""
        best_k, best = self.task.num_known + 1, 0.0
        for k in range(best_k, min(self.settings.max_k, len(self.task)) + 1):
            if (accuracy := labelled_accuracy(tree.cut(k), self.task.labels)) > best:
                best_k, best = k, accuracy
            elif k - best_k == SCAN_PATIENCE:
                break
        return best_k
