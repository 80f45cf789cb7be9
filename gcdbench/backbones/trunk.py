"""The frozen part of a backbone on one task's images: computed once, then shared and cached."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.network import Network, geometry
from gcdbench.backbones.views import Augment, ImageSet, ViewLoader, Views
from gcdbench.backbones.weights import weights_digest
from gcdbench.provenance.plugin_code import OwnCode
from gcdbench.provenance.released import edits_fingerprint
from gcdbench.runtime.clock import charge
from gcdbench.runtime.compiling import compiled_if_possible
from gcdbench.runtime.compute import Compute
from gcdbench.storage.row_cache import Keys, Positions, RowCache

CACHE_VERSION = 1  # Raise it with any change to the pixels or tokens that a view gives.
PIECE_ROWS = 256
SHARED_BYTES = 10**9
GPU_MEMORY_SHARE = 0.4
WORTH_COMPILING = 2000  # Images in the task.
_MAKERS_OF_TOKENS = ("backbones", "data", "compute", "matmul")
_KEY_STEP = np.uint64(0x9E3779B97F4A7C15)


class Trunk:
    """Every run on the same images, backbone and resolution draws its tokens from one of these.

    A view's tokens never depend on where they came from. Cached and recomputed ones are rounded
    alike, and the network always sees batches of one size, so its kernels sum in one order.
    """

    def __init__(
        self, images: ImageSet, backbone: Backbone, resolution: int, compute: Compute
    ) -> None:
        self.images, self.backbone, self.compute = images, backbone, compute
        self.shape = geometry(backbone, resolution)
        self.loader = ViewLoader(images, self.shape, compute)
        # On a CPU, about 1,600 tokens at a time stay within the processor's cache.
        cpu_rows = 2 ** int(np.log2(np.clip(1600 / self.shape.tokens, 1, 64)))
        self.chunk_rows = 128 if compute.on_gpu else cpu_rows
        self.shared = False  # Whether several runs are training on it right now.
        self.will_train = False  # If so, frozen features leave their tokens in the cache for it.
        self._recent: OrderedDict[Hashable, tuple[Tensor, float]] = OrderedDict()
        self._on_disk: dict[Hashable, RowCache] = {}
        self._on_gpu: dict[tuple[Augment, int, int], Tensor] = {}

    def __deepcopy__(self, memo: object) -> "Trunk":
        return self  # So that a method can copy its encoder, as for a momentum teacher.

    @cached_property
    def network(self) -> Network:
        return Network.load(self.backbone, self.shape, self.compute)

    def features(self, views: Views) -> Tensor:
        """The frozen backbone's output, [rows, feature_width]."""
        cut = self.shape.depth - 1

        def compute(positions: Positions) -> NDArray[np.float32]:
            tokens = self.tokens(views[positions], cut, store=self.will_train)
            return self._in_chunks(lambda x: self.network.tail(x, cut), tokens).cpu().numpy()

        rows = self.cache(views.augment, None).fetch(
            self.keys(views),
            compute,
            piece_rows=PIECE_ROWS,
            description=f"{self.backbone.name} features",
        )
        return torch.from_numpy(rows).to(self.compute.device)

    def tokens(self, views: Views, cut: int, store: bool = True) -> Tensor:
        """What enters block `cut`. Runs that ask for the same views in turn pay for them once."""
        work = (views.identity, cut)
        if work in self._recent:
            tokens, seconds = self._recent[work]
            charge(work, seconds)
            return tokens
        began = time.perf_counter()
        if self.caches(views, cut):
            return self._cached_tokens(views, cut, store).to(self.compute.dtype)
        tokens = self._compute(views, cut, self.compute.dtype, self._fresh_pass)
        if self.shared and self.saves_work(cut):
            self._recent[work] = (tokens, time.perf_counter() - began)
            charge(work, 0.0)
            while len(self._recent) > max(2, SHARED_BYTES // tokens.nbytes):
                self._recent.popitem(last=False)
        return tokens

    def prefetch(self, views: Views, cut: int) -> None:
        if self.shared and views.augment.transform and OwnCode.current:
            return  # It would run while another plugin's modules are in place.
        if not self.caches(views, cut) and (views.identity, cut) not in self._recent:
            self.loader.prefetch(views)

    def forget_shared(self) -> None:
        self.shared = False
        self._recent.clear()

    def release(self) -> None:
        """Free the weights and tokens held in memory. They come back on demand."""
        self.__dict__.pop("network", None)
        self.__dict__.pop("_fresh_pass", None)
        self._on_gpu.clear()

    def saves_work(self, cut: int) -> bool:
        return cut > 0 and self.shape.cuttable

    def caches(self, views: Views, cut: int) -> bool:
        return views.reusable and self.saves_work(cut)

    def keys(self, views: Views) -> Keys:
        return self.images.keys[views.images] + views.numbers.astype(np.uint64) * _KEY_STEP

    def cache(self, augment: Augment, cut: int | None) -> RowCache:
        """The disk cache of tokens that enter block `cut`, or of features for None."""
        if (augment, cut) not in self._on_disk:
            identity = (
                CACHE_VERSION,
                edits_fingerprint(*_MAKERS_OF_TOKENS),
                self.backbone.architecture,
                weights_digest(self.backbone),
                self.shape.resolution,
                self.compute.device.type,
                self.compute.precision,
                augment.identity,
                cut,
            )
            self._on_disk[augment, cut] = (
                RowCache("features", identity, (self.shape.feature_width,), np.float32)
                if cut is None
                else RowCache("tokens", identity, self.shape.token_shape(cut), np.int16)
            )
        return self._on_disk[augment, cut]

    def _cached_tokens(self, views: Views, cut: int, store: bool) -> Tensor:
        dtype = self.compute.cache_dtype

        def compute(positions: Positions) -> Tensor:
            return self._compute(views[positions], cut, dtype, self.network.trunk)

        if self.compute.on_gpu:
            return self._tokens_in_memory(views, cut, compute, store)
        bits = self.cache(views.augment, cut).fetch(
            self.keys(views),
            lambda positions: compute(positions).view(torch.int16).numpy(),  # NumPy has no bf16.
            piece_rows=PIECE_ROWS,
            description=f"{self.backbone.name} tokens",
            store=store,
        )
        return torch.from_numpy(bits).view(dtype)

    def _tokens_in_memory(
        self, views: Views, cut: int, compute: Callable[[Positions], Tensor], store: bool
    ) -> Tensor:
        """A GPU recomputes tokens as fast as a disk delivers them, so it keeps them itself."""
        names = [(views.augment, cut, key) for key in self.keys(views).tolist()]
        missing = np.flatnonzero([name not in self._on_gpu for name in names])
        computed = {}
        if len(missing):
            tokens = compute(missing)
            computed = {names[at]: row for at, row in zip(missing, tokens, strict=True)}
            if store and (len(self._on_gpu) + len(tokens)) * tokens[0].nbytes <= self._gpu_budget:
                self._on_gpu |= computed
        return torch.stack([computed[n] if n in computed else self._on_gpu[n] for n in names])

    @cached_property
    def _gpu_budget(self) -> float:
        return GPU_MEMORY_SHARE * torch.cuda.mem_get_info(self.compute.device)[0]

    @cached_property
    def _fresh_pass(self) -> Callable[[Tensor, int], Tensor]:
        """Compiled kernels round differently, so they serve only views that are never cached."""
        pays = self.compute.on_gpu and len(self.images.keys) >= WORTH_COMPILING
        return compiled_if_possible(self.network.trunk) if pays else self.network.trunk

    def _compute(
        self, views: Views, cut: int, dtype: torch.dtype, trunk: Callable[[Tensor, int], Tensor]
    ) -> Tensor:
        return self._in_chunks(lambda x: trunk(x, cut).to(dtype), self.loader.load(views))

    @torch.no_grad()
    def _in_chunks(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        outputs = []
        with self.compute.autocast():
            for chunk in rows.split(self.chunk_rows):
                padded = chunk.new_zeros(self.chunk_rows, *chunk.shape[1:])
                padded[: len(chunk)] = chunk
                outputs.append(function(padded)[: len(chunk)])
        return torch.cat(outputs)
