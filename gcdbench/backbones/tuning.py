"""What a method declares that it trains and reads inside the backbone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from gcdbench.backbones.network import PIXELS, Cut, Geometry
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.compiling import agree


@dataclass(frozen=True)
class Tuning:
    """What a method trains and reads inside the backbone. All before that is frozen, and its work
    is cached and shared. Blocks count from 0, or from -1 at the end.

    - `blocks`: how many of the last blocks train.
    - `projection`: train CLIP's output projection too.
    - `adapter`: given the width, makes a module for each block. It reads the block's tokens after
      attention, and its output is added to that of the block's MLP.
    - `tokenwise`: the adapter treats each token alone, so in the last block it need see only CLS.
    - `tokens`, `attention`: the blocks whose tokens, or attention maps, `Encoder.read` gives.
    - `prompts`: how many learnt tokens join the image's own.
    - `prompt_blocks`: the blocks at which they enter. Each has its own, which replace the last.
    - `pixels`: the encoder takes a tensor of pixels too, and passes its gradient back.
    """

    blocks: int = 1
    adapter: Callable[[int], nn.Module] | None = None
    tokenwise: bool = False
    projection: bool = False
    tokens: Sequence[int] = ()
    attention: Sequence[int] = ()
    prompts: int = 0
    prompt_blocks: Sequence[int] = (0,)
    pixels: bool = False


def first_cut(tuning: Tuning, shape: Geometry, may_fold: bool = True) -> Cut:
    """The latest end of the frozen trunk that gives the method all it has declared."""
    if not 0 <= tuning.blocks <= shape.depth:
        raise GcdbenchError(f"Cannot train {tuning.blocks} blocks of {shape.depth}.")
    prompted = tuning.prompt_blocks if tuning.prompts else ()
    entered = [*tuning.tokens, *tuning.attention, *prompted, *[0] * bool(tuning.adapter)]
    if strangers := [number for number in entered if not -shape.depth <= number < shape.depth]:
        raise GcdbenchError(f"There is no block {strangers[0]}: the backbone has {shape.depth}.")
    if entered and not shape.cuttable:
        raise GcdbenchError(
            "Adapters, prompts, tokens and attention need a backbone of timm's plain ViT blocks."
        )
    if tuning.pixels:
        return PIXELS
    first = min([shape.depth - max(tuning.blocks, 1), *(n % shape.depth for n in entered)])
    return shape.cut(first, may_fold and not entered)


@torch.no_grad()
def check_tokenwise(tuning: Tuning, shape: Geometry) -> None:
    """Try the claim on an adapter with random weights, since many start at zero."""
    if not (tuning.adapter and tuning.tokenwise):
        return
    with torch.random.fork_rng(devices=[]):
        adapter, tokens = tuning.adapter(shape.width), torch.randn(2, shape.tokens, shape.width)
        for parameter in adapter.parameters():
            parameter.normal_(std=0.1)
        for module in adapter.modules():
            module.training = not isinstance(module, nn.Dropout)
        try:
            is_true = agree(adapter(tokens[:, :1]), adapter(tokens)[:, :1], 1e-3)
        except (RuntimeError, ValueError):
            is_true = False
    if not is_true:
        raise GcdbenchError(
            "The adapter is declared tokenwise, but what it makes of CLS depends on other tokens."
        )
