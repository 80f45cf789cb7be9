"""The blocks after the frozen trunk, run as a method's `Tuning` asks."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from gcdbench.backbones.fold import attend_from_cls, standardise
from gcdbench.backbones.network import PIXELS, Cut
from gcdbench.backbones.trunk import Trunk, mix
from gcdbench.backbones.tuning import Tuning
from gcdbench.errors import GcdbenchError
from gcdbench.runtime import private
from gcdbench.runtime.matmul import speed_up


class Tail(nn.Module):
    """It owns only the parameters that train, and borrows the rest from the trunk."""

    def __init__(self, trunk: Trunk, tuning: Tuning) -> None:
        super().__init__()
        self._trunk, self._tuning, shape, model = trunk, tuning, trunk.shape, trunk.model
        self._first_trained = shape.depth - tuning.blocks
        self.blocks = nn.ModuleList(map(self._trainable, model.blocks[self._first_trained :]))
        self.adapters = nn.ModuleList(
            [tuning.adapter(shape.width) for _ in range(shape.depth)] if tuning.adapter else []
        )
        if tuning.projection:
            if not isinstance(model.head, nn.Linear):
                raise GcdbenchError(f"{trunk.backbone.name} has no output projection to train.")
            self.projection = self._trainable(model.head)
            if model.head.bias is not None and not model.head.bias.any():
                self.projection.register_parameter("bias", None)  # CLIP has none. timm adds zeros.
        self._prompted = sorted({n % shape.depth for n in tuning.prompt_blocks if tuning.prompts})
        if self._prompted:  # Xavier's rule for a patch embedding, as in visual prompt tuning.
            reach = (6 / (3 * shape.patch**2 + shape.width)) ** 0.5
            size = (len(self._prompted), tuning.prompts, shape.width)
            self.prompts = nn.Parameter(torch.empty(size).uniform_(-reach, reach))
        self._last_as_built = _layout(self.blocks[-1:])

    def __deepcopy__(self, memo: dict[int, object]) -> "Tail":
        """A copy, such as a momentum teacher, has its own parameters and shares the rest."""
        shared = ("_trunk", "_source")
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(
            copy.deepcopy({k: v for k, v in vars(self).items() if k not in shared}, memo)
        )
        return twin

    def _trainable(self, frozen: nn.Module) -> nn.Module:
        own = copy.deepcopy(frozen).requires_grad_(True)
        speed_up(own, self._trunk.compute)
        return own

    def _is_watched(self) -> bool:
        return any(map(private.has_hooks, self.blocks.modules()))

    def _may_fold(self) -> bool:
        """The fold skips the last block's own code, so it ends once a method has touched that."""
        mixes_tokens = self._tuning.adapter and not self._tuning.tokenwise
        is_as_built = _layout(self.blocks[-1:]) == self._last_as_built
        return self._trunk.shape.foldable and is_as_built and not mixes_tokens

    def _run(
        self,
        tokens: Tensor,
        cut: Cut,
        folds: bool,
        kept: Sequence[int] = (),
        maps: Sequence[int] = (),
    ) -> list[Tensor]:
        """The features, the output of each block in `kept`, and the attention of `maps`."""
        trunk, shape, model = self._trunk, self._trunk.shape, self._trunk.model
        with trunk.compute.autocast():
            if not shape.cuttable:
                return [self._whole_model()(tokens).float()]
            if cut == PIXELS:
                tokens = trunk.forward(model, tokens, cut)
            outputs, attention = {}, dict[int, Tensor]()
            for number in range(max(cut.block, 0), shape.depth):
                if number in self._prompted:
                    tokens = self._with_prompts(tokens, self._prompted.index(number))
                if folds and number == shape.depth - 1:
                    tokens = self._folded(number, tokens, cut.folded)
                else:
                    tokens = self._unfolded(
                        number, tokens.float(), attention if number in maps else None
                    )
                if number in kept:
                    outputs[number] = tokens
            if self._prompted:  # A model that pools its patches must not pool these.
                tokens = self._with_prompts(tokens, None)
            pooled = model.forward_head(model.norm(tokens), pre_logits=True)
            features = getattr(self, "projection", model.head)(pooled).float()
        return [features, *(outputs[n] for n in kept), *(attention[n].float() for n in maps)]

    def _block(self, number: int) -> Any:
        own = number - self._first_trained
        return self.blocks[own] if own >= 0 else self._trunk.model.blocks[number]

    def _folded(self, number: int, tokens: Tensor, is_standardised: bool) -> Tensor:
        block = self._block(number)
        attended = attend_from_cls(block, tokens if is_standardised else standardise(block, tokens))
        return self._adapted(number, mix(block, attended), attended)

    def _unfolded(self, number: int, tokens: Tensor, attention: dict[int, Tensor] | None) -> Tensor:
        block, seen = self._block(number), list[Tensor]()
        if number < self._first_trained and attention is None:
            return self._adapted(number, *self._frozen_block(block, tokens))
        # Through hooks, so that the block's own code runs, and with it any hook of the method's.
        with ExitStack() as hooks:
            if self.adapters:
                hooks.enter_context(
                    block.norm2.register_forward_pre_hook(lambda _, x: seen.extend(x))
                )
                hooks.enter_context(
                    block.register_forward_hook(
                        lambda _, __, output: self._adapted(number, output, seen[0]), prepend=True
                    )
                )
            dropout = getattr(getattr(block, "attn", None), "attn_drop", None)
            if attention is not None:
                hooks.enter_context(
                    block.attn.attn_drop.register_forward_pre_hook(
                        lambda _, weights: attention.update({number: weights[0]})
                    )
                )
            if dropout and private.has_hooks(dropout):  # The fused kernel forms no attention map.
                hooks.callback(setattr, block.attn, "fused_attn", block.attn.fused_attn)
                block.attn.fused_attn = False
            return block(tokens)

    def _frozen_block(self, block: nn.Module, tokens: Tensor) -> tuple[Tensor, Tensor]:
        attended = self._trunk.halves[0](block, tokens)
        return self._trunk.halves[1](block, attended), attended

    def _adapted(self, number: int, output: Tensor, attended: Tensor) -> Tensor:
        return output + self.adapters[number](attended) if self.adapters else output

    def _with_prompts(self, tokens: Tensor, which: int | None) -> Tensor:
        """Prompts sit between the prefix tokens and the patches. None takes them out."""
        prefix = self._trunk.shape.prefix_tokens
        patches = tokens[:, prefix + self._tuning.prompts * (which != 0) :]
        prompts = [] if which is None else [self.prompts[which].expand(len(tokens), -1, -1)]
        return torch.cat([tokens[:, :prefix], *prompts, patches], dim=1)

    def _whole_model(self) -> nn.Module:
        """A model that cannot be cut, with the trained parts in place of its own."""
        model = self._trunk.model
        stand_ins = {id(b): self._block(number) for number, b in enumerate(model.blocks)}
        stand_ins |= {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        stand_ins[id(model.head)] = getattr(self, "projection", model.head)
        return copy.deepcopy(model, stand_ins)


def frozen_features(trunk: Trunk, tokens: Tensor, cut: Cut) -> Tensor:
    tail = Tail(trunk, Tuning(blocks=0))
    return trunk.in_chunks(lambda chunk: tail._run(chunk, cut, trunk.shape.foldable)[0], tokens)


def _layout(blocks: nn.Module) -> list[tuple[object, ...]]:
    return [
        (type(module), private.has_hooks(module), "forward" in vars(module), vars(module).get("p"))
        for module in blocks.modules()
    ]
