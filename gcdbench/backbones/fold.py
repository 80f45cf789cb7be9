"""The last block's attention, computed for the CLS token alone.

With one query per head, the key and value projections move off the tokens: W_k onto the query, and
W_v behind the attention-weighted sum. The first LayerNorm's gain and shift move with them. What is
left on the tokens has no parameters, so it can be cached and shared, and gradients never visit it.
Outputs and gradients equal those of the full block.
"""

from typing import Any

import torch
from timm.layers import Attention, LayerNorm
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.runtime.matmul import inner


def can_fold(model: Any) -> bool:
    if type(model) is not VisionTransformer or type(model.blocks[-1]) is not Block:
        return False
    block: Any = model.blocks[-1]
    extras = (block.attn.q_norm, block.attn.norm, getattr(block.attn, "gate", None))
    return (
        model.global_pool == "token"
        and type(block.attn) is Attention
        and type(block.norm1) in (nn.LayerNorm, LayerNorm)
        and block.norm1.bias is not None
        and all(extra is None or isinstance(extra, nn.Identity) for extra in extras)
    )


def standardise(block: Any, tokens: Tensor) -> Tensor:
    """[B, T, D] -> [B, 1 + T, D]: the raw CLS token, then every token without mean and scale."""
    plain = F.layer_norm(tokens, tokens.shape[-1:], eps=block.norm1.eps)
    return torch.cat([tokens[:, :1], plain], dim=1)


def attend_from_cls(block: Any, standardised: Tensor) -> Tensor:
    """The CLS token after the block's attention and its residual, [B, 1, D]."""
    attention, gain, shift = block.attn, block.norm1.weight, block.norm1.bias
    w_query, w_key, w_value = attention.qkv.weight.chunk(3)
    bias = attention.qkv.bias
    b_query, _, b_value = (None, None, None) if bias is None else bias.chunk(3)
    by_head = (attention.num_heads, -1)

    query = inner(standardised[:, 1] * gain + shift, w_query, b_query) * attention.scale
    # The key bias and the norm's shift add the same to every score, which softmax ignores.
    keys, values = (w_key * gain).unflatten(0, by_head), (w_value * gain).unflatten(0, by_head)
    probes = torch.einsum("bhd,hdw->bhw", query.unflatten(1, by_head), keys)
    scores = (probes @ standardised.mT).float()
    weights = F.pad(scores[..., 1:].softmax(-1), (1, 0))  # The raw CLS row is not a key.
    attended = torch.einsum("bhw,hdw->bhd", weights @ standardised, values).flatten(1)
    output = attention.proj(attended + F.linear(shift, w_value, b_value))
    return standardised[:, :1].float() + block.ls1(output)[:, None]
