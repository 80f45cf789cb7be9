"""Zheng, Pu, Li, Sebe and Zhong. Textual Knowledge Matters: Cross-Modality Co-Teaching for
Generalized Visual Class Discovery. ECCV 2024."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.plugin import (
    Assignment,
    Augment,
    Batch,
    Cosine,
    Draw,
    Epoch,
    GcdbenchError,
    Group,
    Setup,
    Share,
    Stage,
    Tuning,
    Views,
    losses,
    unit,
)
from gcdbench_methods._textgcd_captions import as_attribute, as_tag, compose, mistyped
from gcdbench_methods.simgcd import STUDENT_TEMPERATURE, SimGcd, SimGcdSettings

SELECTION_TEMPERATURE = 0.01
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PUBLISHED: dict[str | None, dict[str, Any]] = {
    "cifar10": {"sharpness": 1.0},
    "cub": {"lead": "A photo of a bird"},
    "scars": {"lead": "A photo of a car"},
}


class TextGcdSettings(SimGcdSettings):
    backbone_lr: PositiveFloat = 5e-4  # Of both towers. `lr` is the classifiers'.
    weight_decay: NonNegativeFloat = 0.0
    supervised_weight: Share = 0.2
    entropy_weight: NonNegativeFloat = 2.0
    sharpness: PositiveFloat = 2.0  # Divides SimGCD's temperatures, except that on labels.
    classifier_input: Literal["backbone"] = "backbone"
    normalisation: Literal["imagenet", "backbone"] = "imagenet"  # Of the training views.
    lead: str = ""  # The start of every caption.
    tags: Annotated[int, Field(ge=0, le=3)] = 3
    attributes: Annotated[int, Field(ge=0, le=3)] = 2
    typo_rate: Share = 0.1
    co_teaching: bool = True
    warmup_epochs: NonNegativeInt = 10  # After these, captions teach images.
    aligning_epochs: NonNegativeInt = 5  # After these too, images teach captions.
    selected_share: Share = 0.6
    vote: Literal["both", "image", "text"] = "both"


class Classifier(Cosine):
    """Cosines, times a learnt gain for each class."""

    def __init__(self, width: int, out: int) -> None:
        super().__init__(width, out)
        self.gain = nn.Parameter(torch.ones(out))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * super().forward(x)


class TextGcd(SimGcd):
    """Image and caption classifiers that teach each other (Zheng et al., 2024)."""

    name = "textgcd"
    backbone = "clip"
    corpus = "wordnet"
    uses_text_tower = True
    replayable = True
    after_training = ("vote",)
    settings: TextGcdSettings

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        # The presets with a view bank share it with other methods, which needs the same pixels.
        shared = {"normalisation": "backbone"} if setup.preset in ("quick", "fast") else {}
        return PUBLISHED.get(setup.dataset, {}) | shared

    @classmethod
    def refusal(cls, setup: Setup) -> str | None:
        return None if setup.language_aligned else "it needs a CLIP backbone, with a text encoder"

    def notes(self) -> list[str]:
        corpus, retriever = self.task.caption_source
        notes = ["WordNet for the paper's lexicon"] * (corpus == "wordnet")
        return notes + [f"{retriever} for the paper's retriever"] * (retriever != "clip-h")

    def captions_per_image(self) -> dict[Callable[[str], str], int]:
        if not (self.settings.tags or self.settings.attributes):
            raise GcdbenchError(f"{self.name} needs `tags` or `attributes` above 0.")
        return {as_tag: self.settings.tags, as_attribute: self.settings.attributes}

    def tuning(self) -> Tuning:
        return Tuning(blocks=self.settings.trained_blocks, projection=True)

    def build(self) -> None:
        self.k = self.class_count()
        self.tower = self.task.text_tower(self.settings.trained_blocks)
        self.image_classifier = Classifier(self.encoder.width, self.k)
        self.text_classifier = Classifier(self.tower.width, self.k)

    def stages(self) -> list[Stage]:
        s = self.settings
        stage = self.stage(
            optimiser=partial(torch.optim.SGD, weight_decay=s.weight_decay, fused=True),
            groups=[Group(["encoder", "tower"], s.backbone_lr, factor=lambda _: 1)],
            augment=Augment(statistics=IMAGENET if s.normalisation == "imagenet" else None),
            before_epoch=self.choose_lessons,
            views_before_epoch=int(s.co_teaching),
            prepare=self.caption_views,
        )
        return [stage]

    def retrieve_captions(self) -> list[str]:
        found: list[Any] = [
            self.task.captions(k, kind).texts if k else [[]] * len(self.task)
            for kind, k in self.captions_per_image().items()
        ]
        return [compose(self.settings.lead, *parts) for parts in zip(*found, strict=True)]

    def caption_views(self, draw: Draw) -> dict[str, Tensor]:
        views, rate = draw.views, self.settings.typo_rate
        rows = zip(views.images.tolist(), views.numbers.tolist(), strict=True)
        texts = [mistyped(self.captions[image], number, rate) for image, number in rows]
        return {"captions": self.tower.states(texts, views.reusable or not rate)}

    def choose_lessons(self, epoch: Epoch) -> None:
        """The labels that each tower gets from the other in this epoch, or -1."""
        s, self.captions = self.settings, self.retrieve_captions()
        self.for_images = self.for_captions = torch.full_like(self.task.labels, -1)
        unlabelled = (~self.task.labelled_mask).nonzero()[:, 0].cpu().numpy()
        if s.co_teaching and epoch.number > s.warmup_epochs:
            g = self.tower.embed([self.captions[image] for image in unlabelled])
            self.for_images = self.most_confident(self.text_classifier(g))
        if s.co_teaching and epoch.number > s.warmup_epochs + s.aligning_epochs:
            f = self.encoder.embed(Views.centred(unlabelled))
            self.for_captions = self.most_confident(self.image_classifier(f))

    def most_confident(self, scores: Tensor) -> Tensor:
        """[N], from scores on U. Each open class takes its best images, and the highest class gets
        an image that several take."""
        task, first = self.task, self.task.first_open_class
        shares = (scores[:, first:] / SELECTION_TEMPERATURE).softmax(1)
        count = int(len(shares) / shares.shape[1] * self.settings.selected_share)
        best = shares.argsort(dim=0, descending=True, stable=True)[:count]
        classes = torch.arange(first, self.k, device=task.device).expand_as(best)
        labels = task.labels.new_full([len(shares)], -1)
        labels.scatter_reduce_(0, best.flatten(), classes.flatten(), "amax")
        return torch.full_like(task.labels, -1).masked_scatter(~task.labelled_mask, labels)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        f, g = unit(self.encoder(batch.views)), unit(self.tower(batch.extra["captions"]))
        own_row = torch.arange(len(f), device=f.device)
        terms = {"contrast": F.cross_entropy(self.tower.logit_scale * f @ g.T, own_row)}
        for tower, classifier, h, lessons in (
            ("image", self.image_classifier, f, self.for_images),
            ("text", self.text_classifier, g, self.for_captions),
        ):
            scores = classifier(h if self.settings.joint_training else h.detach())
            own = self.tower_terms(scores, lessons[batch.positions], batch)
            terms |= {f"{tower}_{name}": term for name, term in own.items()}
        return terms

    def tower_terms(self, scores: Tensor, lessons: Tensor, batch: Batch) -> dict[str, Tensor]:
        s, logits = self.settings, scores / STUDENT_TEMPERATURE
        return self.classifier_terms(s.sharpness * scores, batch) | {
            "labelled": s.supervised_weight * losses.labelled_cross_entropy(logits, batch.labels),
            "taught": losses.labelled_cross_entropy(logits, lessons),
        }

    def embed(self) -> Tensor:
        """The image's features, then its caption's."""
        towers = self.encoder.embed(), self.tower.embed(self.retrieve_captions())
        return unit(torch.cat([unit(features) for features in towers], dim=1))

    def votes(self, features: Tensor) -> Tensor:
        f, g = features.chunk(2, dim=1)
        image, text = self.image_classifier(f).softmax(1), self.text_classifier(g).softmax(1)
        return {"both": image + text, "image": image, "text": text}[self.settings.vote]

    def assign(self) -> Assignment:
        features = self.embed()
        return Assignment(self.best_classes(self.votes(features)), features, self.k)

    def predict(self, features: Tensor) -> Tensor:
        return self.votes(features).argmax(1)
