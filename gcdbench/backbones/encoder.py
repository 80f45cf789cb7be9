"""The backbone as a method trains it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gcdbench.backbones.network import Geometry
from gcdbench.backbones.trunk import PIECE_ROWS, Trunk
from gcdbench.backbones.views import Views
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import progress

# On a CPU, a call's activations beyond this are recomputed in the backward pass. A step that makes
# two calls, as FSGCD's does, then stays under 8 GB, even once the heap has fragmented.
ACTIVATION_BYTES = 1.25e9
SAVED_WIDTHS_PER_TOKEN = 11  # What a frozen block keeps for its backward pass.


@dataclass(frozen=True)
class Tuning:
    """What trains inside the backbone: its last `blocks`, or an adapter in every block.

    `adapter(width)` makes a module that reads a block's tokens after attention. Its output is added
    to that of the block's MLP.
    """

    blocks: int = 1
    adapter: Callable[[int], nn.Module] | None = None

    def first_block(self, shape: Geometry) -> int:
        """The first block that gradients reach."""
        if self.blocks > shape.depth:
            raise GcdbenchError(f"Cannot train {self.blocks} blocks of {shape.depth}.")
        if self.adapter and not shape.cuttable:
            raise GcdbenchError("Adapters need a backbone made of timm's plain ViT blocks.")
        return 0 if self.adapter else shape.depth - max(self.blocks, 1)


class Encoder(nn.Module):
    """Maps `Views` to features h, [rows, width]. It owns only the parameters that train."""

    def __init__(self, trunk: Trunk, tuning: Tuning) -> None:
        super().__init__()
        shape = trunk.shape
        self.width = shape.feature_width
        self._trunk, self._cut = trunk, tuning.first_block(shape)
        first_trained = shape.depth - tuning.blocks
        self._network = trunk.network.with_trainable_blocks(first_trained, trunk.compute)
        self.blocks = nn.ModuleList(self._network.model.blocks[first_trained:])
        self.adapters = nn.ModuleList(
            [tuning.adapter(shape.width) for _ in range(shape.depth)] if tuning.adapter else []
        )

    def forward(self, views: Views) -> Tensor:
        trunk, shape = self._trunk, self._trunk.shape
        tokens = trunk.tokens(views, self._cut)
        if trunk.compute.on_gpu or shape.folds(self._cut):
            return self._tail(tokens)
        saved_per_row = SAVED_WIDTHS_PER_TOKEN * shape.tokens * shape.width
        blocks = shape.depth - (self._cut if shape.cuttable else shape.depth - len(self.blocks))
        rows_kept = ACTIVATION_BYTES / (saved_per_row * max(blocks, 1) * tokens.element_size())
        return torch.cat(
            [
                checkpoint(self._tail, chunk, use_reentrant=False)
                if number * len(chunk) >= rows_kept and torch.is_grad_enabled()
                else self._tail(chunk)
                for number, chunk in enumerate(tokens.split(trunk.chunk_rows))
            ]
        )

    def prefetch(self, views: Views) -> None:
        self._trunk.prefetch(views, self._cut)

    @torch.no_grad()
    def embed(self, views: Views | None = None) -> Tensor:
        """Features without gradient or dropout; by default, of every image's evaluation view."""
        if views is None:
            views = Views.centred(np.arange(len(self._trunk.images.keys)))
        was_training = self.training
        self.eval()
        features = torch.empty(len(views), self.width, device=self._trunk.compute.device)
        pieces = [slice(start, start + PIECE_ROWS) for start in range(0, len(views), PIECE_ROWS)]
        with progress("Embedding", len(views)) as advance:
            for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
                if following:
                    self.prefetch(views[following])
                features[piece] = self(views[piece])
                advance(len(views[piece]))
        self.train(was_training)
        return features

    def _tail(self, tokens: Tensor) -> Tensor:
        with self._trunk.compute.autocast():
            return self._network.tail(tokens, self._cut, list(self.adapters))
