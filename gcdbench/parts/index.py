"""The one exact nearest-neighbour index, for images and for captions."""

import os
import sys
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from gcdbench.runtime.graphs import is_recording

_QUERIES_AT_ONCE = 1024


@cache
def _faiss() -> Any:
    # On macOS and Windows, the FAISS and torch wheels each bring an OpenMP runtime. They coexist
    # only if FAISS loads second, is allowed to, and stays on one thread.
    if sys.platform != "linux":
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    import faiss
    import faiss.contrib.torch_utils  # Lets an index read and write tensors where they are.

    if sys.platform != "linux":
        faiss.omp_set_num_threads(1)
    return faiss


@cache
def _gpu_resources() -> Any:
    resources = _faiss().StandardGpuResources()
    resources.setTempMemory(2**28)
    return resources


class Index:
    """Exact Euclidean search in `vectors` [N, D]. On unit vectors that is cosine search too.

    It stays on their device. On a CPU, ties go to the lower row.
    """

    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors.detach().float().contiguous()
        self._norms = self.vectors.square().sum(1)

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Squared distances and rows of each query's nearest min(k, N) vectors, nearest first."""
        queries, k = queries.detach().float().contiguous(), min(k, len(self.vectors))
        is_step = is_recording() or (queries.is_cuda and len(queries) <= _QUERIES_AT_ONCE)
        if is_step or (queries.is_cuda and not _faiss_has_gpu(queries.device)):
            return self._by_product(queries, k)
        distances, rows = self._flat.search(queries, k)
        # A query that is not finite finds nothing. Its loss then reports that, not an index error.
        return distances, rows.clamp_min(0)

    def _by_product(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """A form that a recorded step can hold."""
        found = [
            torch.addmm(self._norms, some, self.vectors.T, alpha=-2).topk(k, largest=False)
            for some in queries.split(_QUERIES_AT_ONCE)
        ]
        distances, rows = (torch.cat(parts) for parts in zip(*found, strict=True))
        return (distances + queries.square().sum(1, keepdim=True)).clamp_min(0), rows

    @cached_property
    def _flat(self) -> Any:
        faiss, width = _faiss(), self.vectors.shape[1]
        if self.vectors.is_cuda:
            config = faiss.GpuIndexFlatConfig()
            config.device = self.vectors.device.index
            index = faiss.GpuIndexFlatL2(_gpu_resources(), width, config)
        else:
            index = faiss.IndexFlatL2(width)
        index.add(self.vectors)
        return index


def _faiss_has_gpu(device: torch.device) -> bool:
    """Its wheel is built apart from torch's, and may lack code for an older GPU."""
    return torch.cuda.get_device_capability(device) >= (8, 0) and _faiss().get_num_gpus() > 0


def nearest_others(vectors: Tensor, k: int) -> Tensor:
    """The rows of each vector's min(k, N - 1) nearest other vectors, nearest first."""
    rows = Index(vectors).search(vectors, k + 1)[1]
    # A duplicate can come before the vector itself, so remove that by identity, not by rank.
    is_itself = rows == torch.arange(len(rows), device=rows.device)[:, None]
    return rows.gather(1, is_itself.byte().argsort(dim=1, stable=True)[:, :-1])
