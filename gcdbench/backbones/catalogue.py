"""The backbones by name. Importing this does not import torch."""

from dataclasses import dataclass

from gcdbench.errors import unknown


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


TINY = "random-tiny"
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
            "dinov2",
            "vit_base_patch14_dinov2.lvd142m",
            "DINOv2 ViT-B/14",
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
        ),
    )
}


def find_backbone(name: str) -> Backbone:
    """One of `BACKBONES`, or any pretrained timm model."""
    if name in BACKBONES:
        return BACKBONES[name]
    import timm

    if timm.is_model(name):
        tagged = timm.list_pretrained(name if "." in name else f"{name}.*")
        if tagged:
            return Backbone(name, name, "a timm model")
    error = unknown("backbone", name, BACKBONES)
    error.args = (f"{error} The name of any pretrained timm ViT works too.",)
    raise error


def language_partner(backbone: Backbone) -> Backbone:
    """The backbone that retrieves captions for this one: itself if it can, otherwise CLIP."""
    return backbone if backbone.text_model else BACKBONES["clip"]
