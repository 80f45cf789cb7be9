"""What jobs will cost in time, from their arithmetic and this machine's speed."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache

import numpy as np
import torch

from gcdbench.authoring.stage import Stage, augments
from gcdbench.backbones.network import Cut
from gcdbench.backbones.text import TextEncoder
from gcdbench.backbones.token_store import TokenStore
from gcdbench.backbones.views import CENTRE, Alike, Augment
from gcdbench.backbones.weights import needs_download
from gcdbench.data.corpora import Corpus
from gcdbench.parts.captions import shards
from gcdbench.results.schema import StageRecord
from gcdbench.running.companies import Company
from gcdbench.running.job import Job
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.matmul import inner
from gcdbench.storage.row_cache import Keys

SHARE_OF_PEAK = {"cpu": 0.65, "cuda": 0.3}
MOST_GAIN_ON_CPU = 2.5  # Of bf16. AMX multiplies faster still, but the rest of a block lags.
LAUNCH_SECONDS, REPLAY_SECONDS = 0.015, 0.002  # Of a step's many small operations.
HEAD_FLOPS = 2.4e10  # What a step's heads, losses and optimiser are worth: between SimGCD and GCD.
CAPTION_FLOPS = 1.5e9
CLUSTERING_PASSES = 2000  # Of all features against all centres, over all starts.


def expected_seconds(companies: Iterable[Company]) -> dict[Job, float]:
    """Work that is cached counts for no job, and shared work for the first only."""
    ledger, seconds = _Ledger(), {}
    for company in companies:
        for job in company.jobs:
            compute = job.problem.compute
            seconds[job] = 1 + sum(ledger.flops(job, company)) / _flops_per_second(compute)
            for stage, length in _to_train(job, company):
                is_replayed = compute.on_gpu and stage.replayable
                seconds[job] += length.steps * (REPLAY_SECONDS if is_replayed else LAUNCH_SECONDS)
    return seconds


def _to_train(job: Job, company: Company) -> Iterable[tuple[Stage, StageRecord]]:
    return () if company.has_twin else zip(job.stages, job.lengths, strict=True)


class _Ledger:
    """Counts floating-point operations, and remembers the shared work that it has counted."""

    def __init__(self) -> None:
        self._paid: set[Hashable] = set()
        self._paid_views: dict[Hashable, Keys] = defaultdict(lambda: np.empty(0, np.uint64))

    def flops(self, job: Job, company: Company) -> Iterator[float]:
        yield 2.0 * job.images * job.most_clusters * job.feature_width * CLUSTERING_PASSES
        if not job.problem.has_images or job.regrouped:
            return
        context = job.new_context()
        for corpus, _ in job.searches:
            yield from self._retrieval(job, corpus, context.retrieval_store)
        if job.cut is None:
            yield self._frozen_pass(context.store, CENTRE, None)
        else:
            with job.in_its_code():  # A transform's cache is named by what it does.
                yield from self._training(job, job.cut, context.store, company)

    def _training(self, job: Job, cut: Cut, store: TokenStore, company: Company) -> Iterator[float]:
        shape, count, frozen = job.shape, job.images, max(cut.block, 0)
        tail = (shape.depth - frozen - shape.foldable) * shape.block_flops + 30.0 * shape.width**2
        evaluations = 1 + job.records_curve * job.lengths[-1].epochs
        yield evaluations * count * tail
        if frozen:
            yield self._frozen_pass(store, CENTRE, cut)
        for stage, length in _to_train(job, company):
            rows = length.steps * min(stage.batch_size, count) * stage.views
            hook_rows = length.epochs * count * stage.views_before_epoch
            yield (3 * rows + hook_rows) * tail + length.steps * HEAD_FLOPS
            kinds = set(augments(stage))
            is_fixed = job.has_frozen_trunk and not any(augment.is_random for augment in kinds)
            if (views := job.bank or int(is_fixed)) and length.epochs:
                whole = sum(
                    self._frozen_pass(store, a, cut, n) for a in kinds for n in range(views)
                )
                yield min(whole, (rows + hook_rows) * frozen * shape.block_flops)
            else:
                batches = (stage.sampler, augments(stage), stage.batch_size, length.steps)
                is_own = not company.shares_passes or self._is_first((company, batches))
                yield (hook_rows + rows * is_own) * frozen * shape.block_flops

    def _frozen_pass(
        self, store: TokenStore, augment: Augment, cut: Cut | None, number: int = 0
    ) -> float:
        """Views go by content, so splits with images in common share them too."""
        trunk, every = store.trunk, np.arange(len(store))
        end = cut or trunk.shape.cut(trunk.shape.depth - 1)
        work = (trunk.backbone, trunk.shape, augment, end)
        views = Alike(every, np.full_like(every, number * augment.is_random), augment, True)
        keys = np.setdiff1d(store.keys(views), self._paid_views[work])
        if not needs_download(trunk.backbone):
            for each in {cut, end}:
                keys = store.entry(augment, each).entry.missing(keys)
        self._paid_views[work] = np.union1d(self._paid_views[work], keys)
        return (
            len(keys)
            * (end.block if end.saves_work else trunk.shape.depth)
            * trunk.shape.block_flops
        )

    def _retrieval(self, job: Job, corpus: Corpus, store: TokenStore) -> Iterator[float]:
        trunk, download = store.trunk, job.corpus.download
        yield self._frozen_pass(store, CENTRE, None)
        size = download.captions if download else len(corpus)
        yield 8.0 * size * job.images * trunk.shape.feature_width
        if trunk.backbone.pretrained and self._is_first((corpus.name, size)):
            missing = size
            if not download and not needs_download(trunk.backbone):
                entries = map(TextEncoder(trunk.backbone, trunk.compute).cache, shards(corpus))
                missing = sum(len(entry.missing(keys)) for entry, keys in entries)
            yield missing * CAPTION_FLOPS

    def _is_first(self, work: Hashable) -> bool:
        is_first = work not in self._paid
        self._paid.add(work)
        return is_first


@cache
def _flops_per_second(compute: Compute) -> float:
    peak = _peak(compute, compute.dtype)
    if not compute.on_gpu and compute.dtype != torch.float32:
        peak = min(peak, MOST_GAIN_ON_CPU * _peak(compute, torch.float32))
    return SHARE_OF_PEAK[compute.device.type] * peak


def _peak(compute: Compute, dtype: torch.dtype) -> float:
    rows = 32768 if compute.on_gpu else 1024
    a, b = (torch.ones(n, 768, dtype=dtype, device=compute.device) for n in (rows, 2048))
    fastest = np.inf
    for _ in range(5):
        began = time.perf_counter()
        inner(a, b)[0, 0].item()
        fastest = min(fastest, time.perf_counter() - began)
    return 2 * a.numel() * len(b) / fastest
