"""What a plan keeps where, and what happens when memory runs out all the same."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import gcdbench
from gcdbench.backbones import room as rooms
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.token_store import TokenStore
from gcdbench.data.dataset import ArrayImages, Dataset
from gcdbench.data.presets import PRESETS
from gcdbench.data.splits import make_split
from gcdbench.running.companies import companies
from gcdbench.running.memory import Budget, check_memory, describe_room, working_bytes
from gcdbench.running.problem import Problem
from gcdbench.runtime.compute import choose_compute
from gcdbench.storage.cache import GB
from gcdbench.training.checkpoint import Checkpoint
from gcdbench_methods.simgcd import SimGcd
from helpers import ON_PHOTOS, tiny_job

CIFAR100, IMAGENET100 = 50_000, 127_000


def planned(images, preset, gigabytes, names=("gcd", "simgcd", "cms"), host=64):
    """The companies of DINO runs on a GPU with this much memory."""
    items = ArrayImages(np.zeros((images, 1, 1, 3), np.uint8))
    if images == IMAGENET100:
        items.side = None  # Photos are not square.
    dataset = Dataset("large", np.arange(images) % 100, list(map(str, range(100))), items)
    problem = Problem(
        make_split(dataset, "standard"), PRESETS[preset], choose_compute("cpu", "bf16")
    )
    jobs = [replace(tiny_job(name, problem), backbone=BACKBONES["dino"]) for name in names]
    budget = Budget(gigabytes * GB, host * GB, 30 * GB, on_gpu=True)
    return companies(jobs, budget), budget


@pytest.mark.parametrize("gigabytes", [8, 24])
@pytest.mark.parametrize("preset", ["paper", "fast"])
@pytest.mark.parametrize("images", [CIFAR100, IMAGENET100])
def test_large_data_sets_get_a_plan_that_fits(images, preset, gigabytes):
    found, budget = planned(images, preset, gigabytes, ("gcd", "simgcd", "cms", "fsgcd"))
    assert sum(len(company.jobs) for company in found) == 4
    for company in found:
        room = company.room
        check_memory(company.jobs[0], budget)
        working = working_bytes(company.jobs, budget, room.recomputes)
        assert working + room.device_bytes <= budget.device
        assert room.recomputes == (company.jobs[0].name == "fsgcd" and gigabytes == 8)
        assert room.host_bank_bytes + room.pixel_bytes * (room.pixel_place == "host") <= budget.host
        assert room.pixel_bytes or room.host_bank_bytes
        assert f"Of {gigabytes} GB: " in describe_room(company.jobs, room, budget)


@pytest.mark.parametrize(
    ("preset", "gigabytes", "host", "kept"),
    [
        ("paper", 24, 64, "9.8 GB of pixels on the GPU"),
        ("paper", 8, 64, "9.8 GB of pixels in the host's memory"),
        ("paper", 8, 4, "9.8 GB of pixels in a file on disk"),
        ("fast", 80, 64, "60.8 GB of tokens on the GPU."),
        ("fast", 24, 64, "GB of tokens in the host's memory."),
        ("fast", 24, 16, "GB of tokens made again at each use."),
    ],
)
def test_the_plan_says_what_it_keeps_where(preset, gigabytes, host, kept):
    [company], budget = planned(CIFAR100, preset, gigabytes, ["simgcd"], host)
    assert kept in describe_room(company.jobs, company.room, budget)


def test_a_run_that_cannot_fit_is_refused_at_the_start(cli, photos):
    outcome = cli(f"run {ON_PHOTOS} --methods kmeans --memory 0.5")
    assert (outcome.status, "needs about 1.5 GB" in outcome.err) == (1, True)


@pytest.mark.parametrize("where", ["store", "step"])
def test_out_of_memory_goes_on_with_a_smaller_store_and_loses_nothing(
    device, where, photos, monkeypatch, capsys
):
    def run(results):
        settings = {"all.epochs": 4, "all.batch_size": 20}
        options = {"backbone": TINY, "views": 0, "device": device, "precision": "fp32"}
        found = gcdbench.run("simgcd,cms", photos, settings=settings, results=results, **options)
        return [epoch.loss for result in found for epoch in result.curve]

    def furnish(store, room, plain=TokenStore.furnish):
        sizes.extend([room.device_bytes] * bool(room.device_bytes))
        if where == "store" and room.device_bytes and room.device_bytes == sizes[0]:
            raise torch.OutOfMemoryError
        plain(store, room)

    def loss(method, batch, plain=SimGcd.loss):
        if where == "step" and batch.epoch.number == 2 and len(sizes) == 1:
            raise torch.OutOfMemoryError
        return plain(method, batch)

    expected, sizes = run("ample"), []
    monkeypatch.setattr(rooms, "SMALLEST_STORE", 1)
    monkeypatch.setattr(Checkpoint.__init__, "__defaults__", (math.inf,))
    monkeypatch.setattr(TokenStore, "furnish", furnish)
    monkeypatch.setattr(SimGcd, "loss", loss)
    assert run("tight") == pytest.approx(expected, rel=0 if device == "cpu" else 1e-3, abs=0)
    assert sizes[1] == pytest.approx(sizes[0] / 2, abs=1)
    shown = capsys.readouterr().err
    assert ("ran out of memory" in shown, "resuming" in shown) == (True, where == "step")


def test_a_run_that_never_fits_ends_with_its_error(cli, photos, monkeypatch):
    def loss(*_):
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(SimGcd, "loss", loss)
    outcome = cli(f"run {ON_PHOTOS} --methods simgcd,kmeans")
    assert (outcome.status, "kmeans" in outcome.out) == (1, True)
    assert "failed: OutOfMemoryError" in outcome.err
