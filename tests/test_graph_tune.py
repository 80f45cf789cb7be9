import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import gcdbench
from gcdbench.backbones.catalogue import TINY
from gcdbench.backbones.trunk import Trunk
from gcdbench.data.presets import PRESETS
from gcdbench.plugin import Draw, unit
from gcdbench.running import estimate
from gcdbench.running.companies import companies
from gcdbench.running.contract import check_method
from gcdbench.running.memory import find_budget
from gcdbench_methods.graph_tune import GraphTune
from helpers import CPU, assert_same_loss_and_gradients, first_batch, solved, tiny_job, tiny_problem

BRIEF = {"epochs": 1, "least_steps": 4, "starts": 3}


def test_its_loss_is_the_cross_entropy_of_a_cosine_classifier_on_its_guesses():
    method, batch = first_batch("graph-tune", **BRIEF)
    cosines = unit(method.encoder(batch.views)) @ unit(method.classifier.weight).T
    chances = (cosines / 0.1).softmax(1)[torch.arange(12), method.guesses[batch.images]]
    assert_same_loss_and_gradients(method.loss(batch), -chances.log().mean(), method.parameters())


@pytest.mark.parametrize("share", [0, 1e-4, 1])
def test_it_trains_on_every_label_and_a_share_of_each_cluster(share):
    method, batch = first_batch("graph-tune", sure_share=share, epochs=1, least_steps=10)
    drawn, labelled = np.unique(batch.epoch.sample()), method.task.labelled_mask.numpy()
    guesses = method.guesses.numpy()
    assert np.array_equal(drawn[labelled[drawn]], np.flatnonzero(labelled))
    assert np.array_equal(guesses[labelled], method.task.labels[labelled])
    assert np.bincount(guesses[drawn[~labelled[drawn]]], minlength=6).tolist() == [
        math.ceil(share ** (6 / 50) * size) for size in np.bincount(guesses[~labelled], minlength=6)
    ]


@pytest.mark.parametrize(("share", "trust"), [(0, 1), (1, 0.3)])
def test_the_rate_falls_with_the_share_of_real_labels(share, trust):
    method, batch = first_batch("graph-tune", sure_share=share, **BRIEF)
    epoch = replace(batch.epoch, stage_steps=20)
    rates = [method.ramp(Draw(batch.images, batch.views, epoch, step)) for step in (0, 10)]
    assert rates == pytest.approx([0.2 * trust, 0.5 * trust])


def test_with_few_classes_it_is_graph_gcd():
    untrained, frozen = solved(tiny_job("graph-tune"), tiny_job("graph-gcd"))
    assert np.array_equal(untrained.clusters, frozen.clusters)


def test_it_keeps_the_contract_when_it_trains(monkeypatch):
    monkeypatch.setattr(GraphTune, "defaults", classmethod(lambda *_: BRIEF | {"epochs": 2}))
    assert [verdict for verdict in check_method(GraphTune) if verdict.outcome == "failed"] == []


@pytest.mark.parametrize(("k", "epochs"), [("true", 0), (19, 0), (20, 1), ("estimate", 1)])
def test_its_defaults_know_only_the_k_that_it_is_told(k, epochs):
    assert replace(tiny_job("graph-tune"), k=k).settings.epochs == epochs


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_each_image_passes_the_trunk_once(photos, monkeypatch, preset):
    passed, tokens = [], Trunk.tokens

    def counted(trunk, pixels, *rest):
        passed.append(len(pixels))
        return tokens(trunk, pixels, *rest)

    monkeypatch.setattr(Trunk, "tokens", counted)
    settings = {f"graph-tune.{key}": value for key, value in (BRIEF | {"epochs": 2}).items()}
    gcdbench.run(
        "graph-tune", photos, backbone=TINY, preset=preset, device="cpu", settings=settings
    )
    assert sum(passed) == 60


def test_its_plan_counts_one_pass_and_keeps_no_pixels(monkeypatch):
    monkeypatch.setattr(estimate, "_flops_per_second", lambda _: 1.0)

    def planned(preset):
        job = tiny_job("graph-tune", tiny_problem(preset=PRESETS[preset]), epochs=1)
        [company] = companies([job], find_budget(CPU))
        return estimate.expected_seconds([company])[job], company.room.pixel_bytes

    assert planned("paper") == (planned("fast")[0], 0)


@pytest.mark.parametrize(("labels", "steps"), [(250, 80), (20_000, 586)])
def test_only_real_labels_lengthen_an_epoch(labels, steps):
    sampler = tiny_job("graph-tune", epochs=1).stages[0].sampler
    assert len(sampler(np.arange(50_000) < labels, 128, np.random.default_rng(0))) == steps


def test_an_estimate_of_k_shares_the_first_embedding(photos, monkeypatch):
    embedded, embed = [], GraphTune.embed
    monkeypatch.setattr(GraphTune, "embed", lambda method: embedded.append(1) or embed(method))
    settings = {f"graph-tune.{key}": value for key, value in BRIEF.items()}
    gcdbench.run("graph-tune", photos, backbone=TINY, k="estimate", save=False, settings=settings)
    assert len(embedded) == 2  # Before training and after it.


@pytest.mark.parametrize(("protocol", "share"), [("standard", 0.1), ("ncd", 1)])
def test_it_trains_on_all_of_u_where_that_is_all_new(photos, protocol, share):
    settings = {f"graph-tune.{key}": value for key, value in BRIEF.items()}
    [result] = gcdbench.run(
        "graph-tune", photos, backbone=TINY, protocol=protocol, settings=settings
    )
    assert result.run.settings["sure_share"] == share
