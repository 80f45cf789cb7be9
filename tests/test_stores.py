"""The pixel store and the view bank give exactly what is made without them, on each device."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from gcdbench.backbones import trunk
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.inputs import Inputs
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.network import PIXELS
from gcdbench.backbones.room import Room
from gcdbench.backbones.trunk import Trunk
from gcdbench.plugin import CROP_AND_FLIP, Views
from gcdbench.running.contract import PRESET
from gcdbench.runtime.compute import choose_compute
from helpers import solved, tiny_job, tiny_problem

IMAGES, TOKEN_BYTES, AMPLE = 12, 2 * 18 * 32, 10**6


def store_of(device, room, loads=None):
    """Of images in many shapes. `loads` counts how often each is decoded."""

    def load(image):
        if loads is not None:
            loads[image] += 1
        rng = np.random.default_rng(image)
        return Image.fromarray(rng.integers(256, size=(*rng.integers(20, 40, 2), 3), dtype="u1"))

    inputs = Inputs(ImageSet(load, np.arange(IMAGES, dtype=np.uint64)), choose_compute(device))
    store = inputs.store(BACKBONES[TINY], 16)
    store.furnish(room)
    return store


def drawn(seed, reusable):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(3 if reusable else 2**62, size=20)
    return Views(rng.integers(IMAGES, size=20), numbers, CROP_AND_FLIP, reusable)


@pytest.mark.parametrize("place", ["device", "host", "disk"])
@pytest.mark.parametrize("size", [AMPLE, 6000])
def test_stored_pixels_equal_fresh_ones_and_are_decoded_once(device, place, size):
    loads = Counter()
    plain, stored = store_of(device, Room()), store_of(device, Room(size, place), loads)
    for seed in range(8):
        if seed % 2:
            stored.prefetch(drawn(seed, False), PIXELS)
        assert torch.equal(*(s.tokens(drawn(seed, False), PIXELS) for s in (plain, stored)))
    decoded_once = list(loads.values()).count(1)
    assert decoded_once == IMAGES if size == AMPLE else 0 < decoded_once < IMAGES


@pytest.mark.parametrize(("rows", "host_rows"), [(36, 0), (10, 26), (0, 36), (7, 9)])
@pytest.mark.parametrize("ahead", [False, True])
def test_banked_tokens_equal_fresh_ones_and_are_made_once(
    device, rows, host_rows, ahead, monkeypatch
):
    monkeypatch.setenv("GCDBENCH_CACHE_GB", "0")
    plain = store_of(device, Room())
    banked = store_of(device, Room(0, "device", rows * TOKEN_BYTES, host_rows * TOKEN_BYTES))
    cut = plain.trunk.shape.cut(2)
    expected = [plain.tokens(drawn(seed, True), cut) for seed in range(6)]
    if ahead:
        banked.fill(CROP_AND_FLIP, 3, cut)
    for repeat in range(2):
        if (ahead or repeat) and rows + host_rows == 3 * IMAGES:
            monkeypatch.setattr(Trunk, "tokens", None)
        for seed, tokens in enumerate(expected):
            banked.prefetch(drawn(seed, True), cut)
            assert torch.equal(banked.tokens(drawn(seed, True), cut), tokens)


@pytest.mark.parametrize("views", [None, 2])
def test_a_run_does_not_depend_on_its_room(device, views):
    def curve(room):
        problem = tiny_problem(preset=replace(PRESET, views=views), compute=choose_compute(device))
        [solution] = solved(tiny_job("simgcd", problem, epochs=4, batch_size=20), room=room)
        return [epoch.loss for epoch in solution.curve]

    rooms = [Room(AMPLE, "device", AMPLE), Room(9000, "disk", 20 * TOKEN_BYTES, 30 * TOKEN_BYTES)]
    plain = pytest.approx(curve(Room()), rel=0 if device == "cpu" else 1e-3, abs=0)
    assert [curve(room) for room in rooms] == [plain, plain]


def test_running_frozen_blocks_twice_changes_no_loss(device, monkeypatch):
    def curve(room):
        problem = tiny_problem(compute=choose_compute(device))
        job = tiny_job("fsgcd", problem, epochs=2, pretrain=False)
        calls.clear()
        return [epoch.loss for epoch in solved(job, room=room)[0].curve], len(calls)

    calls, attend = [], trunk.attend
    monkeypatch.setattr(trunk, "attend", lambda *given: calls.append(1) or attend(*given))
    (plain, once), (recomputed, twice) = curve(Room()), curve(Room(recomputes=True))
    assert recomputed == pytest.approx(plain, rel=0 if device == "cpu" else 1e-3, abs=0)
    assert twice > once
