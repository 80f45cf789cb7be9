"""The backbones by name. Importing this does not import torch."""

from dataclasses import dataclass

from gcdbench.errors import unknown

_CLS = "+cls"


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

    @property
    def architecture(self) -> str:
        return self.timm_name + _CLS * self.pool_cls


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
    """One of `BACKBONES`, or any pretrained timm model as its authors use it. Where timm's usual
    name builds it another way, the backbone gets a name that says so."""
    if name in BACKBONES:
        return BACKBONES[name]
    import timm

    config = timm.get_pretrained_cfg(stored_backbone(name).timm_name)
    assert config
    if "QuickGELU" in str(config.notes) and "quickgelu" not in name:
        name = f"{config.architecture}.{config.tag}".replace("_clip_", "_clip_quickgelu_")
    elif "dinov3" in str(config.architecture) and not name.endswith(_CLS):
        name += _CLS
    return stored_backbone(name)


def stored_backbone(name: str) -> Backbone:
    """Exactly the backbone that a saved model names."""
    if name in BACKBONES:
        return BACKBONES[name]
    import timm

    timm_name = name.removesuffix(_CLS)
    pattern = timm_name if "." in timm_name else f"{timm_name}.*"
    if timm.is_model(timm_name) and timm.list_pretrained(pattern):
        return Backbone(name, timm_name, "a timm model", pool_cls=name != timm_name)
    error = unknown("backbone", name, BACKBONES)
    error.args = (f"{error} The name of any pretrained timm ViT works too.",)
    raise error


def language_partner(backbone: Backbone) -> Backbone:
    """The backbone that retrieves captions for this one: itself if it can, otherwise CLIP."""
    return backbone if backbone.text_model else BACKBONES["clip"]
