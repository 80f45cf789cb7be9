"""The backbone as a method trains it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gcdbench.backbones.network import PIXELS, Cut
from gcdbench.backbones.tail import Tail
from gcdbench.backbones.token_store import PIECE_ROWS, TokenSource
from gcdbench.backbones.tuning import Tuning, first_cut
from gcdbench.backbones.views import StepViews, Views
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import progress

# On a CPU, a call's activations beyond this are recomputed in the backward pass. A step that makes
# two calls, as FSGCD's does, then stays under 8 GB, even once the heap has fragmented.
ACTIVATION_BYTES = 1.25e9
SAVED_WIDTHS_PER_TOKEN = 11  # What a frozen block keeps for its backward pass.


@dataclass(frozen=True)
class Encoded:
    """What `Encoder.read` gives. Each mapping is by block, as `Tuning` names them.

    - `features`: [rows, width], as from calling the encoder.
    - `tokens`: [rows, T, block width], a block's output: CLS, any registers, any prompts, then the
      patches row by row. `Encoder.norm` applies the backbone's last LayerNorm.
    - `patches`, `prompts`: those parts of `tokens`.
    - `attention`: [rows, heads, T, T]. Row i holds the weights that token i gives.
    """

    features: Tensor
    tokens: Mapping[int, Tensor]
    patches: Mapping[int, Tensor]
    prompts: Mapping[int, Tensor]
    attention: Mapping[int, Tensor]


class Encoder(Tail):
    """The backbone. Call it on `Views` for features of shape [rows, width].

    `blocks` are the blocks that train, and `block_width` is the width of their tokens. Images have
    `resolution` pixels a side, in patches of `patch`. A hook on a trained block fires, and a layer
    that you replace there runs. `copy.deepcopy` copies only what trains.
    """

    def __init__(self, source: TokenSource, tuning: Tuning) -> None:
        shape = source.trunk.shape
        first_cut(tuning, shape)
        super().__init__(source.trunk, tuning)
        self.width, self.block_width = shape.feature_width, shape.width
        self.resolution, self.patch = shape.resolution, shape.patch
        self._source = source
        self._remembered: list[Tensor] | None = None

    def forward(self, views: Views | Tensor) -> Tensor:
        """[rows, width]. It takes pixels too, if `Tuning.pixels` says so."""
        return self._encode(views, (), ())[0]

    def read(self, views: Views | Tensor) -> Encoded:
        """The features, with the tokens and attention maps that `Tuning` declares."""
        tuning, shape = self._tuning, self._trunk.shape
        kept, maps = ([n % shape.depth for n in each] for each in (tuning.tokens, tuning.attention))
        features, *rest = self._encode(views, kept, maps)
        tokens, patches = dict(zip(kept, rest, strict=False)), shape.tokens - shape.prefix_tokens
        by_block = partial(_ByBlock, shape.depth)
        return Encoded(
            features,
            by_block("tokens", tokens),
            by_block("tokens", {n: t[:, -patches:] for n, t in tokens.items()}),
            by_block(
                "tokens", {n: t[:, shape.prefix_tokens : -patches] for n, t in tokens.items()}
            ),
            by_block("attention", dict(zip(maps, rest[len(kept) :], strict=True))),
        )

    def pixels(self, views: Views) -> Tensor:
        """[rows, 3, resolution, resolution], normalised as the backbone expects."""
        return self._tokens(views, PIXELS)

    def norm(self, tokens: Tensor) -> Tensor:
        """The backbone's last LayerNorm, which is frozen."""
        return self._trunk.model.norm(tokens)

    @torch.no_grad()
    def embed(
        self, views: Views | None = None, through: Callable[[Views], Tensor] | None = None
    ) -> Tensor:
        """Features without gradient or dropout; by default, of every image's evaluation view.

        `through` takes the place of the encoder on each piece, and returns a row for each view.
        """
        memory = self._remembered if views is None and through is None else None
        if memory:
            return memory[0].clone()
        views = Views.centred(np.arange(len(self._source))) if views is None else views
        compute, was_training = self._trunk.compute, self.training
        self.eval()
        # Each process takes every nth piece. One without a piece must still learn the width.
        pieces, features = compute.in_shares(len(views), PIECE_ROWS), None
        with progress("Embedding", len(views)) as advance:
            for piece, following in zip(pieces or [slice(1)], [*pieces[1:], None], strict=True):
                if following:
                    self._source.prefetch(views[following], cut_of(self))
                rows = (through or self)(views[piece])
                if features is None:
                    features = rows.new_zeros(len(views), *rows.shape[1:])
                features[piece] = rows * bool(pieces)
                advance(len(rows) * compute.ranks)
        self.train(was_training)
        assert features is not None
        compute.sum_over_ranks(features)
        if memory is not None:
            memory.append(features.clone())
        return features

    def _tokens(self, views: Views, cut: Cut) -> Tensor:
        load = partial(self._source.tokens, cut=cut)
        return views.tokens_at(cut, load) if isinstance(views, StepViews) else load(views)

    def _encode(
        self, views: Views | Tensor, kept: Sequence[int], maps: Sequence[int]
    ) -> list[Tensor]:
        trunk, shape, may_fold = self._trunk, self._trunk.shape, self._may_fold()
        cut = first_cut(self._tuning, shape, may_fold)
        if isinstance(views, Tensor) and not self._tuning.pixels:
            raise GcdbenchError("To give the encoder pixels, declare Tuning(pixels=True).")
        tokens = views if isinstance(views, Tensor) else self._tokens(views, cut)
        folds = may_fold and shape.depth - 1 not in (*kept, *maps)
        run = partial(self._run, cut=cut, folds=folds, kept=kept, maps=maps)
        if trunk.compute.on_gpu or cut.folded or self._needs_whole_batches():
            return run(tokens)
        saved_per_row = SAVED_WIDTHS_PER_TOKEN * shape.tokens * shape.width
        goes_deep = shape.cuttable and (tokens.requires_grad or self.adapters or self._prompted)
        blocks = shape.depth - max(cut.block, 0) if goes_deep else len(self.blocks)
        rows_kept = ACTIVATION_BYTES / (saved_per_row * max(blocks, 1) * tokens.element_size())
        chunks = [
            checkpoint(run, chunk, use_reentrant=False)
            if number * len(chunk) >= rows_kept and torch.is_grad_enabled()
            else run(chunk)
            for number, chunk in enumerate(tokens.split(trunk.chunk_rows))
        ]
        return [torch.cat(parts) for parts in zip(*chunks, strict=True)]

    def _frozen_block(self, block: nn.Module, tokens: Tensor) -> tuple[Tensor, Tensor]:
        run = partial(super()._frozen_block, block)
        if self._source.room.recomputes and tokens.requires_grad:
            return checkpoint(run, tokens, use_reentrant=False, preserve_rng_state=False)
        return run(tokens)

    def _needs_whole_batches(self) -> bool:
        """A hook must fire once for the batch, and batch norm must see all of it."""
        norms = (nn.BatchNorm1d, nn.BatchNorm2d)
        return self._is_watched() or any(isinstance(module, norms) for module in self.modules())


def cut_of(encoder: Encoder) -> Cut:
    """Where its frozen trunk ends now. It looks over the last block, so ask once an epoch."""
    return first_cut(encoder._tuning, encoder._trunk.shape, encoder._may_fold())


def load_tokens(encoder: Encoder, views: StepViews, cut: Cut) -> Tensor:
    return encoder._tokens(views, cut)


def point_at(method: nn.Module, source: TokenSource) -> None:
    """Have every encoder of a method read other images."""
    for module in method.modules():
        if isinstance(module, Encoder):
            module._source = source


@contextmanager
def remembering(encoder: Encoder) -> Iterator[None]:
    """While no weight changes, the evaluation view is embedded once."""
    encoder._remembered = []
    try:
        yield
    finally:
        encoder._remembered = None


class _ByBlock(dict[int, Tensor]):
    def __init__(self, depth: int, field: str, values: Mapping[int, Tensor]) -> None:
        super().__init__(values)
        self._depth, self._field = depth, field

    def __missing__(self, number: int) -> Tensor:
        if number < 0 and number + self._depth in self:
            return self[number + self._depth]
        raise GcdbenchError(f"To read this block, declare Tuning({self._field}=[{number}]).")
