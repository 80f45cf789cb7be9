"""The trunk's tokens for one task's images: computed once, then kept on the device or on disk."""

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.bank import MOST_VIEWS, Bank
from gcdbench.backbones.loader import ImageSet, ViewLoader
from gcdbench.backbones.network import PIXELS, Cut
from gcdbench.backbones.pixel_store import PixelStore
from gcdbench.backbones.room import Room
from gcdbench.backbones.tail import frozen_features
from gcdbench.backbones.trunk import Trunk
from gcdbench.backbones.views import CENTRE, Alike, Augment, Views, by_augment
from gcdbench.backbones.weights import weights_digest
from gcdbench.errors import GcdbenchError
from gcdbench.provenance.released import edits_fingerprint
from gcdbench.runtime.console import progress
from gcdbench.runtime.graphs import is_recording
from gcdbench.storage.row_cache import Keys, Positions, RowCache
from gcdbench.storage.tariff import Tariff

CACHE_VERSION = 1  # Raise it with any change to the pixels or tokens that a view gives.
PIECE_ROWS = 256
_KEY_STEP = np.uint64(0x9E3779B97F4A7C15)


class TokenSource:
    """Where an encoder gets its tokens. A view's tokens never depend on where they came from."""

    def __init__(self, trunk: Trunk, images: ImageSet) -> None:
        self.trunk, self.images, self.room = trunk, images, Room()

    def __len__(self) -> int:
        return len(self.images.keys)

    def tokens(self, views: Views, cut: Cut) -> Tensor:
        """What enters the block at the cut."""
        if is_recording():
            raise GcdbenchError("its loss loads views, which belongs in the stage's `prepare`")
        parts = [(rows, self.alike(part, cut)) for rows, part in by_augment(views)]
        if len(parts) == 1:
            return parts[0][1]
        order = torch.from_numpy(np.concatenate([rows for rows, _ in parts]).argsort())
        return torch.cat([tokens for _, tokens in parts])[self.trunk.compute.upload(order)]

    def prefetch(self, views: Views, cut: Cut) -> None:
        for _, part in by_augment(views):
            self.prefetch_alike(part, cut)

    def alike(self, views: Alike, cut: Cut) -> Tensor:
        raise NotImplementedError

    def prefetch_alike(self, views: Alike, cut: Cut) -> None:
        raise NotImplementedError


class TokenStore(TokenSource):
    """Reusable views are rounded to half precision, whether or not there is room to keep them.
    A GPU makes tokens as fast as a disk delivers them, so only a CPU keeps them on disk."""

    def __init__(self, trunk: Trunk, images: ImageSet) -> None:
        super().__init__(trunk, images)
        self.loader = ViewLoader(images, trunk.shape, trunk.compute)
        self._bank: dict[Cut, Bank] = {}
        self._entries: dict[Hashable, Tariff] = {}

    def furnish(self, room: Room) -> None:
        """Make the stores this size. They keep what they hold if they are that already."""
        if room != self.room:
            self.room, self._bank = room, {}
            self.loader.use(None)
            with suppress(OSError):  # Without the disk space, images are decoded again.
                if room.pixel_bytes:
                    self.loader.use(PixelStore(len(self), room, self.trunk.compute))

    def alike(self, views: Alike, cut: Cut) -> Tensor:
        if cut == PIXELS:
            return self.loader.load(views)
        dtype = self.trunk.compute.dtype
        if not is_kept(views, cut):
            return self.trunk.tokens(self.loader.load(views), cut, dtype)
        make = partial(self._reusable, cut=cut)
        if not (bank := self._bank_for(views, cut)):
            return make(views).to(dtype)
        tokens = bank.fetch(views, make)
        self.entry(views.augment, cut).charge(self.keys(views))
        return tokens.to(dtype)

    def prefetch_alike(self, views: Alike, cut: Cut) -> None:
        if not is_kept(views, cut):
            self.loader.prefetch(views)
        elif self.trunk.compute.on_gpu:
            bank = self._bank_for(views, cut)
            missing = views.pick(np.flatnonzero(bank.slots(views) < 0)) if bank else views
            if len(missing.images):
                self.loader.prefetch(missing)

    def fill(self, augment: Augment, count: int, cut: Cut) -> None:
        """Put `count` views of every image in the bank, in whole batches, while there is room."""
        images, numbers = np.divmod(np.arange(len(self) * count), count)
        views = Alike(images, numbers, augment, True)
        if not (is_kept(views, cut) and (bank := self._bank_for(views, cut))):
            return
        missing = np.flatnonzero(bank.slots(views) < 0)[: bank.free_rows]
        pieces = [
            views.pick(missing[at : at + PIECE_ROWS]) for at in range(0, len(missing), PIECE_ROWS)
        ]
        with progress("Filling the view bank", len(missing)) as advance:
            for number, piece in enumerate(pieces):
                for following in pieces[number + 1 : number + 2]:
                    self.prefetch_alike(following, cut)
                self.alike(piece, cut)
                advance(len(piece.images))

    def features(self, keep_tokens: bool = False) -> Tensor:
        """The frozen backbone's output for every image's evaluation view, [N, feature_width]."""
        trunk, shape, compute = self.trunk, self.trunk.shape, self.trunk.compute
        cut, every = shape.cut(shape.depth - 1), np.arange(len(self))
        own = np.concatenate(
            [every[:0], *(every[p] for p in compute.in_shares(len(self), PIECE_ROWS))]
        )
        views = Alike(own, np.zeros_like(own), CENTRE, True)

        def make(positions: Positions) -> NDArray[np.float32]:
            part = views.pick(positions)
            tokens = (
                self._reusable(part, cut, keep_tokens) if cut.saves_work else self.alike(part, cut)
            )
            return frozen_features(trunk, tokens.to(compute.dtype), cut).cpu().numpy()

        description = f"{trunk.backbone.name} features"
        rows = self.entry(CENTRE, None).fetch(
            self.keys(views), make, piece_rows=PIECE_ROWS, description=description
        )
        if compute.ranks == 1:
            return torch.from_numpy(rows).to(compute.device)
        features = torch.zeros(len(self), shape.feature_width)
        features[own] = torch.from_numpy(rows)
        return compute.sum_over_ranks(features).to(compute.device)

    def keys(self, views: Alike) -> Keys:
        return self.images.keys[views.images] + views.numbers.astype(np.uint64) * _KEY_STEP

    def entry(self, augment: Augment, cut: Cut | None) -> Tariff:
        """The disk cache of the tokens at a cut, or of features for None."""
        if (augment, cut) not in self._entries:
            trunk, shape = self.trunk, self.trunk.shape
            identity = (
                CACHE_VERSION,
                edits_fingerprint("backbones", "data", "runtime"),
                trunk.backbone.architecture,
                weights_digest(trunk.backbone),
                shape.resolution,
                trunk.compute.device.type,
                trunk.compute.precision,
                trunk.compiles,
                augment.identity,
                cut,
            )
            self._entries[augment, cut] = Tariff(
                RowCache("features", identity, (shape.feature_width,), np.float32)
                if cut is None
                else RowCache("tokens", identity, shape.token_shape(cut), np.int16)
            )
        return self._entries[augment, cut]

    def _bank_for(self, views: Alike, cut: Cut) -> Bank | None:
        """The first cut that is asked for gets the room."""
        room, shape = self.room, self.trunk.shape.token_shape(cut)
        if not self._bank and (room.bank_bytes or room.host_bank_bytes):
            rows = (
                size // (2 * math.prod(shape)) for size in (room.bank_bytes, room.host_bank_bytes)
            )
            self._bank[cut] = Bank(len(self), shape, next(rows), next(rows), self.trunk.compute)
        return self._bank.get(cut) if views.numbers.max() < MOST_VIEWS else None

    def _reusable(self, views: Alike, cut: Cut, to_disk: bool = True) -> Tensor:
        compute, entry, keys = self.trunk.compute, self.entry(views.augment, cut), self.keys(views)

        def make(part: Alike) -> Tensor:
            return self.trunk.tokens(self.loader.load(part), cut, compute.cache_dtype)

        if compute.on_gpu:
            return entry.make(keys, lambda: make(views))
        bits = entry.fetch(
            keys,
            lambda rows: make(views.pick(rows)).view(torch.int16).numpy(),  # NumPy has no bf16.
            piece_rows=PIECE_ROWS,
            description=f"{self.trunk.backbone.name} tokens",
            store=to_disk,
        )
        return torch.from_numpy(bits).view(compute.cache_dtype)


def is_kept(views: Alike, cut: Cut) -> bool:
    return views.reusable and cut.saves_work
