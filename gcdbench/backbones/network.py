"""Building a timm model, and what can be known of it beforehand."""

import json
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import timm
import torch
from safetensors import SafetensorError
from timm.models.vision_transformer import Block, VisionTransformer

from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.fold import can_fold
from gcdbench.backbones.weights import weights_path
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.matmul import speed_up

_TINY_SHAPE = {"depth": 3, "embed_dim": 32, "num_heads": 2, "patch_size": 4}


class Cut(NamedTuple):
    """Where the frozen trunk ends: before this block, with tokens prepared for the fold or not."""

    block: int
    folded: bool = False

    @property
    def saves_work(self) -> bool:
        return self.block > 0


PIXELS = Cut(-1)  # An empty trunk.


@dataclass(frozen=True)
class Geometry:
    """What can be known of a backbone without loading its weights."""

    resolution: int
    depth: int
    width: int
    patch: int
    prefix_tokens: int  # CLS and registers, which come before the patches.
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

    def cut(self, block: int, may_fold: bool = True) -> Cut:
        """The end of a trunk before this block."""
        if not self.cuttable:
            return PIXELS
        return Cut(block, may_fold and self.foldable and block == self.depth - 1)

    def token_shape(self, cut: Cut) -> tuple[int, int]:
        """Of one image, where the trunk ends."""
        return self.tokens + cut.folded, self.width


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
        patch=patch,
        prefix_tokens=(prefix := getattr(model, "num_prefix_tokens", 1)),
        tokens=side**2 + prefix,
        feature_width=getattr(model.head, "out_features", model.num_features),
        cuttable=type(model) is VisionTransformer and type(model.blocks[0]) is Block,
        foldable=can_fold(model),
        mean=tuple(model.pretrained_cfg["mean"]),
        std=tuple(model.pretrained_cfg["std"]),
    )


def _create(backbone: Backbone, resolution: int | None, **options: Any) -> Any:
    if resolution:
        options["img_size"] = resolution
    if not backbone.text_model:  # A language-aligned model's head is its projection, and stays.
        options["num_classes"] = 0
    if backbone.pool_cls:
        options["global_pool"] = "token"
    if backbone.is_tiny:
        options |= _TINY_SHAPE | {"num_classes": 32}
    stated = json.loads(backbone.stated)
    overlay = stated.pop("pretrained_cfg", {}) | options.pop("source", {})
    return timm.create_model(backbone.timm_name, pretrained_cfg_overlay=overlay, **stated | options)


@contextmanager
def _refusing_gaps() -> Iterator[None]:
    """Where timm drops a classifier, it leaves any missing weight random, and only logs that."""

    def watch(record: logging.LogRecord) -> bool:
        found = re.match(r"Missing keys \((.*)\)", record.getMessage())
        if found and (keys := [k for k in found[1].split(", ") if not k.startswith("head.")]):
            raise RuntimeError(f"they lack {', '.join(keys)}")
        return record.levelno >= logging.WARNING

    logger = logging.getLogger(timm.models.load_pretrained.__module__)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addFilter(watch)
    try:
        yield
    finally:
        logger.removeFilter(watch)
        logger.setLevel(level)


def load_model(backbone: Backbone, resolution: int, compute: Compute) -> Any:
    """Frozen, on the device."""
    with torch.random.fork_rng(devices=[]):  # Loading must not move any run's random state.
        torch.default_generator.manual_seed(0)
        options = {}
        if backbone.pretrained:
            source = {"file": str(weights_path(backbone)), "custom_load": False}
            options = {"pretrained": True, "source": source}
        try:
            with _refusing_gaps() if backbone.file or backbone.hub else nullcontext():
                model = _create(backbone, resolution, **options)
        except (RuntimeError, SafetensorError) as error:
            raise GcdbenchError(
                f"The weights of {backbone.name} do not fit {backbone.timm_name}: "
                f"{' '.join(str(error).split())[:300]}"
            ) from error
    if compute.precision == "bf16" and not compute.on_gpu:
        for block in model.blocks:  # The CPU's fused kernel does not use its bf16 units.
            block.attn.fused_attn = False
    speed_up(model.eval().requires_grad_(False).to(compute.device), compute, fixed=True)
    return model
