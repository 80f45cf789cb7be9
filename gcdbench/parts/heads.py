"""Projection heads and classifiers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.runtime.matmul import inner

BOTTLENECK = 256
_ROWS_IN_CACHE = 2048


def unit(x: Tensor) -> Tensor:
    """Rows scaled to unit length."""
    return F.normalize(x, dim=-1)


def mlp(width: int, hidden: int = 2048, out: int = BOTTLENECK, layers: int = 3) -> nn.Sequential:
    """DINO's projection MLP, freshly initialised: this many linear layers, with GELU between."""
    widths = pairwise([width, *[hidden] * (layers - 1), out])
    modules = [module for a, b in widths for module in (normal_linear(a, b), nn.GELU())]
    return nn.Sequential(*modules[:-1])


def normal_linear(width: int, out: int) -> nn.Linear:
    """A linear layer with weights from N(0, 0.02^2) and no initial bias."""
    layer = nn.Linear(width, out)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


class Cosine(nn.Module):
    """The cosines between each input and `out` learnt directions (weight normalisation)."""

    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out, width).uniform_(-(width**-0.5), width**-0.5))

    def forward(self, x: Tensor) -> Tensor:
        return inner(unit(x), unit(self.weight))


class WideHead(nn.Module):
    """GCD's head, z = unit(W unit(MLP(h))), where W has 65,536 unit rows.

    Losses only compare outputs with each other, and those lie in a space of 256 dimensions. So it
    returns coordinates in that space, with exactly the dot products and gradients of z.
    """

    def __init__(self, width: int, out: int = 65536) -> None:
        super().__init__()
        self.mlp, self.last, self.out = mlp(width), Cosine(BOTTLENECK, out), out

    def forward(self, features: Tensor) -> Tensor:
        return self.prefixes(features, [])[0]

    def prefixes(self, features: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """z, then z[:, :m] for each of the falling `lengths`. Prefixes are not renormalised."""
        bottleneck, ends = unit(self.mlp(features)), [self.out, *lengths]
        grams = _PrefixGrams.apply(self.last.weight, ends)
        coordinates = [
            bottleneck @ torch.linalg.cholesky_ex(gram).L
            if end >= 2 * BOTTLENECK
            else inner(bottleneck, unit(self.last.weight[:end]))  # Its Gram matrix is singular.
            for end, gram in zip(ends, grams, strict=True)
        ]
        length = coordinates[0].norm(dim=1, keepdim=True)
        return [prefix / length for prefix in coordinates]


class _PrefixGrams(torch.autograd.Function):
    """U[:m].T @ U[:m] for each m in `ends`, where U = unit(weight).

    Written out because autograd would make seven passes over these 67 MB, and this makes two.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, ends: list[int]) -> Tensor:
        ctx.save_for_backward(weight)
        step = len(weight) if weight.is_cuda else _ROWS_IN_CACHE
        cuts = sorted({*range(0, len(weight), step), *ends})
        # Each span of rows, with the number of prefixes that hold it.
        ctx.spans = [(slice(a, b), sum(b <= end for end in ends)) for a, b in pairwise(cuts)]
        grams = weight.new_zeros(len(ends), weight.shape[1], weight.shape[1])
        for span, prefixes in ctx.spans:
            rows = unit(weight[span])
            grams[:prefixes] += inner(rows.T, rows.T)
        return grams

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (weight,) = ctx.saved_tensors
        summed, result = (grad + grad.mT).cumsum(0), torch.empty_like(weight)
        for span, prefixes in ctx.spans:
            length = weight[span].norm(dim=1, keepdim=True)
            rows = weight[span] / length
            pull = inner(rows, summed[prefixes - 1])
            pull.addcmul_(rows, torch.linalg.vecdot(pull, rows)[:, None], value=-1)
            torch.div(pull, length, out=result[span])
        return result, None
