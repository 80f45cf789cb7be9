"""CLIP's text encoder as a method trains it."""

import copy

import torch
from torch import Tensor, nn

from gcdbench.backbones.text import TextEncoder
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.matmul import speed_up


class TextTower(nn.Module):
    """CLIP's text encoder. Its last `blocks` train, and its output projection if asked.

    Call it on token ids from `tokenise` for features of shape [texts, width]. Columns that are all
    padding may be cut off first. `logit_scale` is CLIP's own factor on cosines.
    """

    def __init__(self, frozen: TextEncoder, blocks: int = 1, projection: bool = True) -> None:
        super().__init__()
        self._frozen, every = frozen, frozen.model.transformer.resblocks
        if not 0 <= blocks <= len(every):
            raise GcdbenchError(f"Cannot train {blocks} text blocks of {len(every)}.")
        self.width, self.logit_scale = frozen.width, frozen.model.logit_scale
        self.blocks = copy.deepcopy(every[len(every) - blocks :]).requires_grad_(True)
        speed_up(self.blocks, frozen.compute)
        self.projection = nn.Parameter(frozen.model.text_projection.clone(), projection)

    def forward(self, tokens: Tensor) -> Tensor:
        """[texts, width], not yet of unit length."""
        model, length = self._frozen.model, tokens.shape[1]
        every = model.transformer.resblocks
        states = model.token_embedding(tokens) + model.positional_embedding[:length]
        with self._frozen.compute.autocast():
            for block in (*every[: len(every) - len(self.blocks)], *self.blocks):
                states = block(states, attn_mask=model.attn_mask[:length, :length])
        # End-of-text has the highest id.
        ends = states[torch.arange(len(tokens), device=tokens.device), tokens.argmax(1)]
        return model.ln_final(ends.float()) @ self.projection
