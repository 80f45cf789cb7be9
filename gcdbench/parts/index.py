"""The one exact nearest-neighbour index, for images and for captions."""

import os
import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor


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

    It stays on their GPU when FAISS has one. On a CPU, ties go to the lower row.
    """

    def __init__(self, vectors: Tensor) -> None:
        faiss = _faiss()
        self.vectors = vectors.detach().float().contiguous()
        if vectors.is_cuda and faiss.get_num_gpus():
            config = faiss.GpuIndexFlatConfig()
            config.device = vectors.device.index
            self._index = faiss.GpuIndexFlatL2(_gpu_resources(), vectors.shape[1], config)
            self._device = vectors.device
        else:
            self._index, self._device = faiss.IndexFlatL2(vectors.shape[1]), torch.device("cpu")
        self._index.add(self.vectors.to(self._device))

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Squared distances and rows of each query's nearest min(k, N) vectors, nearest first."""
        on_index = queries.detach().float().contiguous().to(self._device)
        distances, rows = self._index.search(on_index, min(k, len(self.vectors)))
        # A query that is not finite finds nothing. Its loss then reports that, not an index error.
        return distances.to(queries.device), rows.clamp_min(0).to(queries.device)


def nearest_others(vectors: Tensor, k: int) -> Tensor:
    """The rows of each vector's min(k, N - 1) nearest other vectors, nearest first."""
    rows = Index(vectors).search(vectors, k + 1)[1]
    # A duplicate can come before the vector itself, so remove that by identity, not by rank.
    is_itself = rows == torch.arange(len(rows), device=rows.device)[:, None]
    return rows.gather(1, is_itself.byte().argsort(dim=1, stable=True)[:, :-1])
