"""Caption retrieval. The corpus passes through the index in shards, so memory stays flat."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from gcdbench.data.corpora import Corpus
from gcdbench.errors import GcdbenchError
from gcdbench.parts.index import Index
from gcdbench.runtime.console import progress

SHARD_CAPTIONS = 8192


@dataclass(frozen=True)
class Retrieved:
    """Each query's nearest captions, nearest first. Vectors are [queries, k, D], of unit length."""

    texts: list[list[str]]
    vectors: Tensor


def shards(captions: Iterable[str]) -> Iterator[list[str]]:
    stream = iter(captions)
    while shard := list(islice(stream, SHARD_CAPTIONS)):
        yield shard


def check_enough(corpus: Corpus, k: int) -> None:
    if len(corpus) < k:
        raise GcdbenchError(
            f"{corpus.name} has {len(corpus)} distinct captions, fewer than the {k} that are "
            "retrieved for each image. Give a larger corpus with --captions, or retrieve fewer."
        )


def retrieve(
    queries: Tensor, corpus: Corpus, encode: Callable[[Sequence[str]], Tensor], k: int
) -> Retrieved:
    """Exact search for unit `queries`. Ties go to the earlier caption."""
    check_enough(corpus, k)
    distances = queries.new_empty(len(queries), 0)
    best = distances.long()
    # Only the captions that some query holds are kept, and `best` points into them.
    texts: list[str] = []
    vectors = queries.new_empty(0, queries.shape[1])
    with progress("Searching captions", len(corpus)) as advance:
        for shard in shards(corpus):
            index = Index(encode(shard))
            new_distances, rows = index.search(queries, k)
            distances, order = torch.cat([distances, new_distances], 1).sort(dim=1, stable=True)
            distances = distances[:, :k]
            candidates = torch.cat([best, rows + len(texts)], 1)
            held, best = candidates.gather(1, order[:, :k]).unique(return_inverse=True)
            texts += shard
            texts = [texts[row] for row in held.tolist()]
            vectors = torch.cat([vectors, index.vectors])[held]
            advance(len(shard))
    return Retrieved([[texts[row] for row in rows] for rows in best.tolist()], vectors[best])
