"""CLIP's text encoder as a method trains it."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.backbones.text import TextEncoder, tokenise_whole_words
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.matmul import speed_up

CPU_CHUNK_ROWS, GPU_CHUNK_ROWS = 8, 128
PIECE_ROWS = 256
# For the states of texts that recur. The share is within what the image stores leave of a GPU.
CPU_KEPT_BYTES, GPU_KEPT_SHARE = 1e9, 0.05


class TextTower(nn.Module):
    """CLIP's text encoder. Its last `blocks` train, and its output projection if asked.

    Call it on `states`, or on token ids from `tokenise`, for features of shape [texts, width].
    Columns that are all padding may be cut off first. `logit_scale` is CLIP's factor on cosines.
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
        self._kept: dict[str, Tensor] = {}

    def forward(self, texts: Tensor) -> Tensor:
        """[texts, width], not yet of unit length."""
        states = (texts if texts.is_floating_point() else self._trunk(texts)).float()
        within = states.any(2)
        ends = torch.arange(len(states), device=states.device), within.sum(1) - 1
        with self._frozen.compute.autocast():
            states = self._through(self.blocks[:-1], states)
            last = _at_ends(self.blocks[-1], states, within, ends) if self.blocks else states[ends]
        return self._frozen.model.ln_final(last.float()) @ self.projection

    def states(self, texts: Sequence[str], reusable: bool = False) -> Tensor:
        """[texts, 77, block width]: the work of the frozen blocks, for a stage's `prepare`. A long
        text loses its last words. That of `reusable` texts is kept, while there is room."""
        compute, made = self._frozen.compute, dict[str, Tensor]()
        missing = [text for text in dict.fromkeys(texts) if text not in self._kept]
        size = GPU_CHUNK_ROWS if compute.on_gpu else CPU_CHUNK_ROWS
        for start in range(0, len(missing), size):
            chunk = missing[start : start + size]
            # Chunks have one shape, so a text's states never depend on the other texts.
            tokens = F.pad(tokenise_whole_words(chunk), (0, 0, 0, size - len(chunk)))
            rows = self._trunk(compute.upload(tokens))[: len(chunk)].to(compute.dtype, copy=True)
            has_room = len(self._kept) * rows[0].nbytes < self._room()
            (self._kept if reusable and has_room else made).update(zip(chunk, rows, strict=True))
        return torch.stack([made[text] if text in made else self._kept[text] for text in texts])

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """The features of any number of texts, without gradient. Their states are reusable."""
        pieces = (texts[start : start + PIECE_ROWS] for start in range(0, len(texts), PIECE_ROWS))
        return torch.cat([self(self.states(piece, reusable=True)) for piece in pieces])

    @torch.no_grad()
    def _trunk(self, tokens: Tensor) -> Tensor:
        """What enters the first trained block, with zeros after each text's end."""
        model, length = self._frozen.model, tokens.shape[1]
        every = model.transformer.resblocks
        states = model.token_embedding(tokens) + model.positional_embedding[:length]
        with self._frozen.compute.autocast():
            states = self._through(every[: len(every) - len(self.blocks)], states)
        ends = tokens.argmax(1, keepdim=True)  # End-of-text has the highest id.
        return states * (torch.arange(length, device=tokens.device) <= ends)[..., None]

    def _through(self, blocks: nn.ModuleList, states: Tensor) -> Tensor:
        length = states.shape[1]
        for block in blocks:
            states = block(states, attn_mask=self._frozen.model.attn_mask[:length, :length])
        return states

    def _room(self) -> float:
        if not (compute := self._frozen.compute).on_gpu:
            return CPU_KEPT_BYTES
        return GPU_KEPT_SHARE * torch.cuda.get_device_properties(compute.device).total_memory


def _at_ends(block: Any, states: Tensor, within: Tensor, ends: tuple[Tensor, Tensor]) -> Tensor:
    """A block's output for the end-of-text token alone, which is all that is read of the last one.

    With one query, the key and value weights can be applied to it and to the attended sum, and not
    to every token. The keys' bias moves all scores alike, and drops out.
    """
    attention, normed = block.attn, block.ln_1(states)
    heads = (3, attention.num_heads, -1)
    to_query, to_key, to_value = attention.in_proj_weight.unflatten(0, heads)
    query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, heads)
    query = torch.einsum("bw,hdw->bhd", normed[ends], to_query) + query_bias
    probe = torch.einsum("bhd,hdw->bhw", query / math.sqrt(query.shape[2]), to_key)
    weights = (probe @ normed.mT).where(within[:, None], -math.inf).softmax(2)
    values = torch.einsum("bhw,hdw->bhd", weights @ normed, to_value) + value_bias
    attended = states[ends] + block.ls_1(attention.out_proj(values.flatten(1)))
    return attended + block.ls_2(block.mlp(block.ln_2(attended)))
