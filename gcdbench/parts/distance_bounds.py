"""Nearest centres on a CPU, from only the distances that are in doubt (Elkan, 2003).

A distance changes by no more than its centre travels. The bounds are stored with the travel so far
taken out, so that only those measured again need writing. The bookkeeping is NumPy's, which
compares and picks several times as fast as torch does on a CPU.
"""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.parts.nearest_centres import FP32_ERROR, Points
from gcdbench.runtime.matmul import inner

_Floats = NDArray[np.floating[Any]]
_Indices = NDArray[np.intp]

_FEWEST_CELLS = 2**19  # In a smaller table, keeping the bounds costs more than they save.
_COST_OF_ONE_CELL = 20  # Scored alone, in cells of a whole product, which also renews every bound.
_CELLS_AT_ONCE = 2**19  # Sized for the processor's cache.
CENTRES_AT_ONCE = 400  # Starts share each read of a point, while their centres fit the cache.


def bounds_pay(points: Points, k: int) -> bool:
    return points.workload.on_host and len(points) * k >= _FEWEST_CELLS


class Bounds:
    def __init__(self, points: Points, starts: int, k: int) -> None:
        rows, slack = max(_CELLS_AT_ONCE // (starts * k), 1), FP32_ERROR * float(points.norms.max())
        parts = zip(points.vectors.split(rows), points.norms.split(rows), strict=True)
        self.blocks = [_Block(vectors, norms.numpy(), slack, starts, k) for vectors, norms in parts]
        self.travelled = points.norms.new_zeros(starts, k)
        self.centres: Tensor | None = None

    def nearest(self, centres: Tensor) -> Tensor:
        if self.centres is not None:
            self.travelled += (centres - self.centres).norm(dim=2)
        self.centres, flat = centres, centres.flatten(0, 1)
        probes, offsets = -2 * flat, flat.square().sum(1)
        for block in self.blocks:
            block.renew(probes, offsets, self.travelled.numpy())
        return torch.cat([torch.from_numpy(block.members).T for block in self.blocks], 1)

    def keep(self, starts: Tensor) -> None:
        assert self.centres is not None
        self.centres, self.travelled = self.centres[starts], self.travelled[starts]
        for block in self.blocks:
            block.keep(starts.numpy())


class _Block:
    """The bounds of some points. A line of the table is one point in one start."""

    def __init__(self, vectors: Tensor, norms: _Floats, slack: float, starts: int, k: int) -> None:
        self.vectors, self.norms, self.slack, self.k = vectors, norms, slack, k
        self.members = np.zeros((len(norms), starts), np.int64)
        self.upper = np.full(self.members.shape, np.inf, norms.dtype)  # To the point's own centre.
        self.lower = np.zeros((len(norms), starts, k), norms.dtype)  # To each of the others.

    def keep(self, starts: _Indices) -> None:
        self.members, self.upper = self.members.take(starts, 1), self.upper.take(starts, 1)
        self.lower = self.lower.take(starts, 1)

    def renew(self, probes: Tensor, offsets: Tensor, travelled: _Floats) -> None:
        reach = self.upper + travelled[np.arange(len(travelled)), self.members]
        margins = torch.from_numpy(self.lower) - torch.from_numpy(travelled)  # On all cores.
        doubtful = margins.sub_(torch.from_numpy(reach[..., None])).numpy() <= 0
        if (count := np.count_nonzero(doubtful)) * _COST_OF_ONE_CELL > doubtful.size:
            self._measure_all(probes, offsets, travelled)
        elif count:
            self._measure(np.flatnonzero(doubtful), probes, offsets, travelled)

    def _measure_all(self, probes: Tensor, offsets: Tensor, travelled: _Floats) -> None:
        scores = inner(self.vectors, probes, offsets).numpy().reshape(self.lower.shape)
        lines, own = np.arange(self.members.size), scores.argmin(2).ravel()
        lowest = scores.ravel()[lines * self.k + own]
        self.lower = self._bound(scores, self.norms[:, None, None] - self.slack, travelled)
        self._join(lines, own, lowest, travelled)

    def _measure(
        self, cells: _Indices, probes: Tensor, offsets: Tensor, travelled: _Floats
    ) -> None:
        """Score these cells of the flattened table, and the own centre of each line among them."""
        line = cells // self.k
        lines = line.compress(_begins_a_run(line))
        own = lines * self.k + self.members.ravel()[lines]
        cells = np.sort(np.concatenate([cells, own]), kind="stable")
        line, row = cells // self.k, cells // len(probes)
        column = cells - row * len(probes)
        scores = _sampled_inner(self.vectors, probes, row, column) + offsets.numpy()[column]

        lowest = np.full(self.members.size, np.inf, scores.dtype)
        np.minimum.at(lowest, line, scores)
        winners = np.flatnonzero(scores == lowest[line])
        winners = winners[_begins_a_run(line[winners])]  # Of equals, the first.
        travel, lowest = travelled.ravel()[column], lowest[lines]
        self.lower.ravel()[cells] = self._bound(scores, self.norms[row] - self.slack, travel)
        self._join(lines, cells[winners] - lines * self.k, lowest, travelled)

    def _join(self, lines: _Indices, own: _Indices, scores: _Floats, travelled: _Floats) -> None:
        row = lines // len(travelled)
        travel = travelled.ravel()[(lines - row * len(travelled)) * self.k + own]
        self.upper.ravel()[lines] = self._bound(scores, self.norms[row] + self.slack, -travel)
        self.members.ravel()[lines], self.lower.ravel()[lines * self.k + own] = own, np.inf

    @staticmethod
    def _bound(scores: _Floats, norms: _Floats, travel: _Floats) -> _Floats:
        """The distance plus `travel`, written over `scores`."""
        scores += norms
        return np.add(np.sqrt(scores.clip(0, None, out=scores), out=scores), travel, out=scores)


def _begins_a_run(ascending: _Indices) -> NDArray[np.bool_]:
    return np.concatenate([[True], ascending[1:] != ascending[:-1]])


def _sampled_inner(a: Tensor, b: Tensor, rows: _Indices, columns: _Indices) -> _Floats:
    """(a @ b.T)[rows, columns], for cells in ascending order."""
    edges = np.searchsorted(rows, np.arange(len(a) + 1))
    parts = torch.from_numpy(edges), torch.from_numpy(columns), a.new_zeros(len(columns))
    with warnings.catch_warnings(action="ignore"):  # torch calls its sparse tensors a beta.
        pattern = torch.sparse_csr_tensor(*parts, (len(a), len(b)), check_invariants=False)
        return torch.sparse.sampled_addmm(pattern, a, b.T).values().numpy()
