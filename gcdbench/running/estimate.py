"""What jobs will cost in time, from their arithmetic and this machine's speed."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache

import numpy as np
import torch

from gcdbench.backbones.text import TextEncoder
from gcdbench.backbones.trunk import Trunk
from gcdbench.backbones.views import Views
from gcdbench.backbones.weights import needs_download
from gcdbench.parts.captions import shards
from gcdbench.running.job import Job
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.matmul import inner
from gcdbench.storage.row_cache import Keys

SHARE_OF_PEAK = {"cpu": 0.65, "cuda": 0.3}
SECONDS_PER_STEP = {"cpu": 0.1, "cuda": 0.01}  # Heads, losses and the optimiser.
CAPTION_FLOPS = 1.5e9
CLUSTERING_PASSES = 2000  # Of all features against all centres, over all starts.


def expected_seconds(jobs: Iterable[Job]) -> list[float]:
    """For each job. Work that is cached counts for none, and shared work for the first job only."""
    ledger, seconds = _Ledger(), []
    for job in jobs:
        compute = job.problem.compute
        overhead = sum(s.steps for s in job.lengths) * SECONDS_PER_STEP[compute.device.type]
        seconds.append(1 + overhead + sum(ledger.flops(job)) / _flops_per_second(compute))
    return seconds


class _Ledger:
    """Counts floating-point operations, and remembers the shared work that it has counted."""

    def __init__(self) -> None:
        self._paid: set[Hashable] = set()
        self._paid_views: dict[Hashable, Keys] = defaultdict(lambda: np.empty(0, np.uint64))

    def flops(self, job: Job) -> Iterator[float]:
        count = len(job.problem.split.indices)
        yield 2.0 * count * job.most_clusters * job.feature_width * CLUSTERING_PASSES
        if not job.problem.has_images:
            return
        centred = Views.centred(np.arange(count))
        if job.captions_per_image:
            yield from self._retrieval(job, centred)
        if job.cut is None:
            yield self._frozen_pass(job.outline.task._trunk, centred, None)
        else:
            yield from self._training(job, centred)

    def _training(self, job: Job, centred: Views) -> Iterator[float]:
        trunk, count = job.outline.task._trunk, len(centred)
        shape, frozen = trunk.shape, (job.cut or 0) * job.has_frozen_trunk
        tail = (shape.depth - frozen - shape.foldable) * shape.block_flops + 30.0 * shape.width**2
        evaluations = 1 + job.records_curve * job.lengths[-1].epochs
        yield evaluations * count * tail
        if frozen:
            yield self._frozen_pass(trunk, centred, frozen)
        for stage, length in zip(job.stages, job.lengths, strict=True):
            rows = length.steps * min(stage.batch_size, count) * stage.views
            hook_rows = length.epochs * count * stage.views_before_epoch
            yield (3 * rows + hook_rows) * tail
            if job.bank and length.epochs:
                for number in range(job.bank):
                    views = Views(centred.images, centred.numbers + number, stage.augment, True)
                    yield self._frozen_pass(trunk, views, frozen)
            else:
                batches = (job.seed, stage.sampler, stage.augment, stage.batch_size, length.steps)
                own_rows = hook_rows + rows * self._is_first((trunk, frozen, batches))
                yield own_rows * frozen * shape.block_flops

    def _frozen_pass(self, trunk: Trunk, views: Views, cut: int | None) -> float:
        """Views go by content, so splits with images in common share them too."""
        blocks = cut or trunk.shape.depth - 1
        work = (trunk.backbone, trunk.shape, views.augment, blocks)
        keys = np.setdiff1d(trunk.keys(views), self._paid_views[work])
        if not needs_download(trunk.backbone):
            for each in {cut, blocks}:
                keys = trunk.cache(views.augment, each).missing(keys)
        self._paid_views[work] = np.union1d(self._paid_views[work], keys)
        return len(keys) * blocks * trunk.shape.block_flops

    def _retrieval(self, job: Job, centred: Views) -> Iterator[float]:
        trunk, corpus = job.outline.task._retrieval_trunk, job.corpus
        yield self._frozen_pass(trunk, centred, None)
        size = corpus.download.captions if corpus.download else len(corpus)
        yield 8.0 * size * len(centred) * trunk.shape.feature_width
        if trunk.backbone.pretrained and self._is_first((corpus.name, size)):
            missing = size
            if not corpus.download and not needs_download(trunk.backbone):
                entries = map(TextEncoder(trunk.backbone, trunk.compute).cache, shards(corpus))
                missing = sum(len(entry.missing(keys)) for entry, keys in entries)
            yield missing * CAPTION_FLOPS

    def _is_first(self, work: Hashable) -> bool:
        is_first = work not in self._paid
        self._paid.add(work)
        return is_first


@cache
def _flops_per_second(compute: Compute) -> float:
    rows = 32768 if compute.on_gpu else 1024
    a, b = (torch.ones(n, 768, dtype=compute.dtype, device=compute.device) for n in (rows, 2048))
    fastest = np.inf
    for _ in range(5):
        began = time.perf_counter()
        inner(a, b)[0, 0].item()
        fastest = min(fastest, time.perf_counter() - began)
    return SHARE_OF_PEAK[compute.device.type] * 2 * a.numel() * len(b) / fastest
