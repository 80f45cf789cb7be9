"""The frozen start of a backbone: from pixels to the tokens that enter the first trained block."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.fold import standardise
from gcdbench.backbones.network import Cut, geometry, load_model
from gcdbench.runtime.compiling import compiled_if_possible
from gcdbench.runtime.compute import Compute


class Trunk:
    """It always sees batches of one size, so its kernels sum in one order, and a view's tokens
    never depend on the other views of its batch."""

    def __init__(
        self, backbone: Backbone, resolution: int, compute: Compute, compiles: bool = False
    ) -> None:
        self.backbone, self.compute, self.compiles = backbone, compute, compiles
        self.shape = geometry(backbone, resolution)
        # On a CPU, about 1,600 tokens at a time stay within the processor's cache.
        cpu_rows = 2 ** int(np.log2(np.clip(1600 / self.shape.tokens, 1, 64)))
        self.chunk_rows = 128 if compute.on_gpu else cpu_rows
        self._forward = compiled_if_possible(self.forward) if compiles else self.forward
        # For frozen blocks that a gradient passes through. An adapter sits between the two.
        self.halves = [compiled_if_possible(f, None) if compiles else f for f in (attend, mix)]

    @cached_property
    def model(self) -> Any:
        return load_model(self.backbone, self.shape.resolution, self.compute)

    def release(self) -> None:
        """Free the weights. They come back on demand."""
        self.__dict__.pop("model", None)

    def tokens(self, pixels: Tensor, cut: Cut, dtype: torch.dtype) -> Tensor:
        model = self.model
        return self.in_chunks(lambda chunk: self._forward(model, chunk, cut).to(dtype), pixels)

    @classmethod
    def forward(cls, model: Any, pixels: Tensor, cut: Cut) -> Tensor:
        tokens = model.norm_pre(model._pos_embed(model.patch_embed(pixels))).float()
        for block in model.blocks[: max(cut.block, 0)]:
            tokens = block(tokens)
        return standardise(model.blocks[-1], tokens) if cut.folded else tokens

    @torch.no_grad()
    def in_chunks(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        outputs = []
        with self.compute.autocast():
            for chunk in rows.split(self.chunk_rows):
                padded = chunk.new_zeros(self.chunk_rows, *chunk.shape[1:])
                padded[: len(chunk)] = chunk
                outputs.append(function(padded)[: len(chunk)])
        return torch.cat(outputs)


def attend(block: Any, tokens: Tensor) -> Tensor:
    return tokens + block.ls1(block.attn(block.norm1(tokens)))


def mix(block: Any, attended: Tensor) -> Tensor:
    return attended + block.ls2(block.mlp(block.norm2(attended)))
