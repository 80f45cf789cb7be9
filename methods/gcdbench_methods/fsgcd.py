"""Ren et al. Few-Shot Generalized Category Discovery With Retrieval-Guided Decision Boundary
Enhancement. 2025."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from gcdbench.plugin import (
    CENTRE,
    Assignment,
    Batch,
    Draw,
    Epoch,
    Index,
    Share,
    Stage,
    TrainedMethod,
    TrainingSettings,
    Tuning,
    losses,
    mlp,
    nearest_others,
    normal_linear,
    samplers,
    unit,
)


class FsGcdSettings(TrainingSettings):
    batch_size: Annotated[int, Field(ge=2)] = 32
    pretrain_epochs: NonNegativeInt = 120
    supervised_weight: Share = 0.35
    margin: NonNegativeFloat = 1.0
    # The four parts of the paper's Table 4: PA, KDP, RBD and AL.
    adapter: bool = True  # Without it, the last block trains.
    pretrain: bool = True
    retrieval: bool = True
    affinity_loss: bool = True
    affinity_grad: Literal["both", "none"] = "both"  # The released code has none.


class Adapter(nn.Module):
    def __init__(self, width: int, bottleneck: int = 64) -> None:
        super().__init__()
        self.down, self.up = normal_linear(width, bottleneck), normal_linear(bottleneck, width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        return 0.1 * self.up(self.dropout(self.down(tokens).relu()))


class FsGcd(TrainedMethod):
    """Adapters and retrieval, for very few labels (Ren et al., 2025)."""

    name = "fsgcd"
    always_record_curve = True  # Its paper reports the best epoch, which the table can then show.
    replayable = True
    settings: FsGcdSettings

    def tuning(self) -> Tuning:
        adapted = Tuning(blocks=0, adapter=Adapter, tokenwise=True)
        return adapted if self.settings.adapter else super().tuning()

    def build(self) -> None:
        self.head = mlp(self.encoder.width)
        # On the host, because they decide which images a step loads.
        self.labels = self.pseudo_labels = self.task.labels.cpu().numpy()

    def stages(self) -> list[Stage]:
        s = self.settings
        first = self.stage(
            "pretrain_epochs",
            prepare=lambda draw: {} if len(set(self.labels[draw.images])) > 1 else None,
            loss=self.pretrain_loss,
            sampler=samplers.labelled_only,
            views=1,
            augment=CENTRE,
        )
        second = self.stage(
            prepare=self.pair_up,
            before_epoch=self.retrieve,
            views_before_epoch=s.retrieval + self.uses_neighbours,
        )
        return [first, second] if s.pretrain else [second]

    @property
    def uses_neighbours(self) -> bool:
        return self.settings.retrieval or self.settings.affinity_loss

    def pretrain_loss(self, batch: Batch) -> Tensor:
        """Triplets within a labelled batch. An image may be its own positive."""
        z = unit(self.head(self.encoder(batch.views)))
        same = batch.labels[:, None] == batch.labels
        lots = torch.rand(same.shape, device=z.device)
        positives, negatives = lots.where(same, -1).argmax(1), lots.where(~same, -1).argmax(1)
        return losses.triplet(z, z[positives], z[negatives], self.settings.margin)

    def retrieve(self, epoch: Epoch) -> None:
        """Find each image's nearest neighbour, and let labelled draws label unlabelled ones."""
        if self.uses_neighbours:
            features = unit(self.encoder.embed(epoch.views()))
            self.neighbour = nearest_others(features, 1)[:, 0].cpu().numpy()
        self.pseudo_labels = self.labels.copy()
        if self.settings.retrieval:
            draws = np.concatenate(epoch.sample())
            givers, takers = draws[self.labels[draws] >= 0], draws[self.labels[draws] < 0]
            if len(givers) and len(takers):
                queries, pool = (unit(self.encoder.embed(epoch.views(d))) for d in (givers, takers))
                nearest = Index(pool).search(queries, 1)[1][:, 0].cpu().numpy()
                taken, first_giver = np.unique(takers[nearest], return_index=True)
                self.pseudo_labels[taken] = self.labels[givers[first_giver]]

    def pair_up(self, draw: Draw) -> dict[str, Any]:
        """Only the neighbours of images without any label are read, so only those are embedded."""
        labels = self.pseudo_labels[draw.views.images]
        free = draw.images[self.pseudo_labels[draw.images] < 0]
        if not self.uses_neighbours or not len(free):
            return {"labels": labels}
        rows, rng = np.arange(2 * len(free)), draw.epoch.rng
        neighbours = draw.epoch.views(self.neighbour[free], 2)
        offsets = rng.integers(1, len(rows), len(rows)) if self.settings.retrieval else 0
        return {
            "labels": labels,
            "anchors": np.flatnonzero(labels < 0),
            "neighbours": neighbours,
            "negatives": (rows + offsets) % len(rows),
            "other_view": np.roll(rows, len(free)),
        }

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        s, extra = self.settings, batch.extra
        z = unit(self.head(self.encoder(batch.views)))
        terms = losses.gcd_terms(z, extra["labels"], s.supervised_weight)
        if "anchors" not in extra:
            return terms
        anchors, real = z[extra["anchors"]], batch.real["anchors"]
        neighbours = unit(self.head(self.encoder(extra["neighbours"])))
        if s.retrieval:
            negatives = anchors[extra["negatives"]]
            terms["triplet"] = losses.triplet(anchors, neighbours, negatives, s.margin, real)
        if s.affinity_loss:
            cosines = (anchors * neighbours[extra["other_view"]]).sum(1)
            affinity = 1 - losses.masked_mean(cosines, real)
            terms["affinity"] = affinity if s.affinity_grad == "both" else affinity.detach()
        return terms

    def assign(self) -> Assignment:
        return self.cluster(self.embed(), anchored=False)
