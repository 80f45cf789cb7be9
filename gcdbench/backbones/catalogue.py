"""The backbones by name. Importing this does not import torch."""

from dataclasses import dataclass
from pathlib import Path

CLS_SUFFIX = "+cls"


@dataclass(frozen=True)
class Backbone:
    name: str
    timm_name: str
    description: str
    bears_low_resolution: bool = False
    # The open_clip model whose text embeddings share a space with this backbone's features.
    text_model: str | None = None
    pretrained: bool = True
    resolution: int = 224
    pool_cls: bool = False  # Read the CLS token, where timm would take the mean of the patches.
    hub: str | None = None  # The Hugging Face repository, if it is not the one that timm names.
    file: Path | None = None  # Local weights.
    stated: str = "{}"  # The arguments that its config.json gives timm, as JSON.
    typed: str | None = None  # What finds it again, where its name cannot.
    is_tiny: bool = False

    @property
    def architecture(self) -> str:
        stated = "" if self.stated == "{}" else f" {self.stated}"
        return self.timm_name + CLS_SUFFIX * self.pool_cls + stated


TINY = "random-tiny"
PHOTO_BACKBONE = "dinov2"  # The default of `discover`.
BACKBONES = {
    backbone.name: backbone
    for backbone in (
        Backbone("dino", "vit_base_patch16_224.dino", "DINO ViT-B/16", bears_low_resolution=True),
        Backbone(
            "clip",
            "vit_base_patch16_clip_quickgelu_224.openai",
            "OpenAI CLIP ViT-B/16, projected to 512 dimensions",
            text_model="ViT-B-16-quickgelu",
        ),
        Backbone(
            "clip-b32",
            "vit_base_patch32_clip_quickgelu_224.openai",
            "OpenAI CLIP ViT-B/32, at a quarter of the cost of clip",
            text_model="ViT-B-32-quickgelu",
        ),
        Backbone(
            "clip-h",
            "vit_huge_patch14_clip_224.laion2b",
            "OpenCLIP ViT-H/14 (LAION-2B), TextGCD's retriever",
            text_model="ViT-H-14",
            hub="laion/CLIP-ViT-H-14-laion2B-s32B-b79K",
        ),
        Backbone(
            "dinov2",
            "vit_base_patch14_dinov2.lvd142m",
            "DINOv2 ViT-B/14",
            bears_low_resolution=True,
        ),
        Backbone(
            "dinov2-reg",
            "vit_base_patch14_reg4_dinov2.lvd142m",
            "DINOv2 ViT-B/14 with four registers",
            bears_low_resolution=True,
        ),
        Backbone(
            "dinov2-small",
            "vit_small_patch14_dinov2.lvd142m",
            "DINOv2 ViT-S/14",
            bears_low_resolution=True,
        ),
        Backbone(
            TINY,
            "vit_tiny_patch16_224",
            "Three narrow blocks with random weights, for tests",
            text_model=TINY,
            pretrained=False,
            resolution=16,
            is_tiny=True,
        ),
    )
}


def language_partner(backbone: Backbone) -> Backbone:
    """The backbone whose text encoder serves this one: itself if it has one, otherwise CLIP."""
    return backbone if backbone.text_model else BACKBONES["clip"]
