"""A timm model, cut into a frozen trunk and a tail that may train."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import timm
import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.fold import attend_from_cls, can_fold, standardise
from gcdbench.backbones.weights import weights_path
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.matmul import speed_up

_TINY_SHAPE = {"depth": 3, "embed_dim": 32, "num_heads": 2, "patch_size": 4}


@dataclass(frozen=True)
class Geometry:
    """What can be known of a backbone without loading its weights."""

    resolution: int
    depth: int
    width: int
    tokens: int
    feature_width: int
    cuttable: bool  # Whether the forward pass can stop between two blocks.
    foldable: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def block_flops(self) -> float:
        """Of one block on one image."""
        return 24.0 * self.tokens * self.width**2 + 4.0 * self.tokens**2 * self.width

    def folds(self, block: int) -> bool:
        return self.foldable and block == self.depth - 1

    def token_shape(self, cut: int) -> tuple[int, int]:
        """Of one image, where the trunk ends at block `cut`."""
        return self.tokens + self.folds(cut), self.width


@cache
def geometry(backbone: Backbone, resolution: int) -> Geometry:
    """`resolution` is rounded up to a whole number of patches."""
    if not 8 <= resolution <= 1024:
        raise GcdbenchError(f"--resolution must be from 8 to 1024, not {resolution}.")
    with torch.device("meta"):
        model = _create(backbone, None)
    if not hasattr(model, "blocks") or not hasattr(model, "patch_embed"):
        raise GcdbenchError(f"Backbone '{backbone.name}' is not a vision transformer.")
    patch = model.patch_embed.patch_size[0]
    side = math.ceil(resolution / patch)
    return Geometry(
        resolution=side * patch,
        depth=len(model.blocks),
        width=model.embed_dim,
        tokens=side**2 + getattr(model, "num_prefix_tokens", 1),
        feature_width=getattr(model.head, "out_features", model.num_features),
        cuttable=type(model) is VisionTransformer and type(model.blocks[0]) is Block,
        foldable=can_fold(model),
        mean=model.pretrained_cfg["mean"],
        std=model.pretrained_cfg["std"],
    )


def _create(backbone: Backbone, resolution: int | None, **options: Any) -> Any:
    if resolution:
        options["img_size"] = resolution
    if not backbone.text_model:  # A language-aligned model's head is its projection, and stays.
        options["num_classes"] = 0
    if backbone.pool_cls:
        options["global_pool"] = "token"
    if not backbone.pretrained:
        options |= _TINY_SHAPE | {"num_classes": 32}
    return timm.create_model(backbone.timm_name, **options)


class Network:
    """`tail(trunk(pixels, cut), cut)` is the model's feature, for any first tail block `cut`.

    A model that cannot be cut has an empty trunk, and runs whole as its tail.
    """

    def __init__(self, model: Any, shape: Geometry) -> None:
        self.model, self.shape = model, shape

    @classmethod
    def load(cls, backbone: Backbone, shape: Geometry, compute: Compute) -> "Network":
        with torch.random.fork_rng(devices=[]):  # Loading must not move any run's random state.
            torch.default_generator.manual_seed(0)
            options = {}
            if backbone.pretrained:
                source = {"file": str(weights_path(backbone)), "custom_load": False}
                options = {"pretrained": True, "pretrained_cfg_overlay": source}
            model = _create(backbone, shape.resolution, **options)
        if compute.precision == "bf16" and not compute.on_gpu:
            for block in model.blocks:  # The CPU's fused kernel does not use its bf16 units.
                block.attn.fused_attn = False
        speed_up(model.eval().requires_grad_(False).to(compute.device), compute, fixed=True)
        return cls(model, shape)

    def with_trainable_blocks(self, cut: int, compute: Compute) -> "Network":
        """A copy that owns the blocks from `cut` on, and shares the earlier ones."""
        shared = {id(block): block for block in self.model.blocks[:cut]}
        model = copy.deepcopy(self.model, shared)
        speed_up(model.blocks[cut:].requires_grad_(True), compute)
        return Network(model, self.shape)

    def trunk(self, pixels: Tensor, cut: int) -> Tensor:
        if not self.shape.cuttable:
            return pixels
        model = self.model
        tokens = model.norm_pre(model._pos_embed(model.patch_embed(pixels))).float()
        for block in model.blocks[:cut]:
            tokens = block(tokens)
        return standardise(model.blocks[-1], tokens) if self.shape.folds(cut) else tokens

    def tail(self, tokens: Tensor, cut: int, adapters: Sequence[nn.Module] = ()) -> Tensor:
        """[B, feature_width]. Each adapter reads its block's tokens after attention, and its
        output is added to that of the block's MLP."""
        if not self.shape.cuttable:
            return self.model(tokens).float()
        for number in range(cut, self.shape.depth):
            block = self.model.blocks[number]
            if self.shape.folds(number):
                standardised = tokens if number == cut else standardise(block, tokens)
                attended = attend_from_cls(block, standardised)
            else:
                attended = tokens.float() + block.ls1(block.attn(block.norm1(tokens.float())))
            tokens = attended + block.ls2(block.mlp(block.norm2(attended)))
            if adapters:
                tokens = tokens + adapters[number](attended)
        return self.model.forward_head(self.model.norm(tokens)).float()
