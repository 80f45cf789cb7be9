"""The switches of LegoGCD, ProtoGCD and DebGCD, each against a slow version of its equation."""

from dataclasses import replace

import pytest
import torch

from equations import mean, other
from gcdbench.backbones.token_store import TokenStore
from gcdbench.errors import GcdbenchError
from gcdbench.plugin import unit
from gcdbench.running.contract import PRESET
from helpers import (
    assert_same_loss_and_gradients,
    built,
    first_batch,
    solved,
    tiny_job,
    tiny_problem,
    total,
)

ROWS, KNOWN = range(24), 3


def spread_step(name, *arguments, **settings):
    """Features that stand in for the backbone's, and differ enough for confidence to vary."""
    method, batch = first_batch(name, *arguments, **settings)
    h = torch.randn(24, method.encoder.width, generator=torch.Generator().manual_seed(0))
    h.requires_grad_()
    return method, batch, h, unit(h) @ unit(method.prototypes.weight).T


def same(method, h, ours, expected):
    assert_same_loss_and_gradients(ours, expected, [h, *method.parameters()])


@pytest.mark.parametrize(("threshold", "prior_weight"), [(0.4, 0.4), (0.6, 2.0), (0.0, 0.0)])
def test_legogcd_sharpens_sure_unlabelled_rows_of_known_classes(threshold, prior_weight):
    settings = {"threshold": threshold, "prior_weight": prior_weight, "ler_weight": 3}
    method, batch, h, c = spread_step("legogcd", **settings)
    prior, p = torch.arange(1.0, 7) / 21, (c / 0.1).softmax(1)
    method.prior.copy_(prior)
    chosen = [i for i in ROWS if batch.labels[i] < 0 and p[i].argmax() < KNOWN]
    chosen = [i for i in chosen if p[i].max() >= threshold]
    shifted = (c / 0.05 + prior_weight * prior.log()).log_softmax(1)
    expected = 3 * sum(-(c[i] / 0.05).softmax(0) @ shifted[i] for i in chosen) / 24
    same(method, h, method.terms(h, batch)["ler"], expected)
    moved = 0.999 * prior + 0.001 * c.detach().softmax(1).mean(0) if prior_weight else prior
    torch.testing.assert_close(method.prior, moved, rtol=0, atol=1e-7)


def test_legogcd_sharpens_nothing_where_no_unlabelled_image_is_known():
    method, batch, h, c = spread_step("legogcd", "ncd", threshold=0)
    assert (c[batch.labels < 0].argmax(1) < KNOWN).any()
    assert method.terms(h, batch)["ler"] == 0


@pytest.mark.parametrize("dkl", ["official", "kl"])
def test_legogcd_makes_the_views_agree(dkl):
    method, batch, h, c = spread_step("legogcd", dkl=dkl)
    p = (c / 0.1).softmax(1)
    q = p.softmax(1) if dkl == "official" else p
    expected = 0.65 * mean([p[i] @ (q[i] / q[i + 12]).log() for i in range(12)])
    same(method, h, method.terms(h, batch)["dkl"], expected)


@pytest.mark.parametrize(
    ("settings", "epoch", "hard_rows"),
    [
        ({}, 0, 0),
        ({}, 50, 6),
        ({}, 98, 11),
        ({}, 99, 12),
        ({"epochs": 20}, 3, 4),
        ({"ramp_epochs": 151}, 100, 8),
        ({"hard_share": "none"}, 150, 0),
        ({"hard_share": "all"}, 0, 12),
    ],
)
def test_protogcd_hardens_the_surest_targets_of_each_view(settings, epoch, hard_rows):
    method, batch, h, c = spread_step("protogcd", epoch_number=epoch, **settings)
    q = (c.detach() / 0.05).softmax(1)
    leads = [row[-1] / (row[-2] + 1e-6) for row in q.sort(1).values]
    for view in (ROWS[:12], ROWS[12:]):
        for i in sorted(view, key=lambda i: -leads[i])[:hard_rows]:
            q[i] = torch.eye(6)[q[i].argmax()]
    expected = 0.65 * mean([-q[other(i, 24)] @ (c[i] / 0.1).log_softmax(0) for i in ROWS])
    same(method, h, method.terms(h, batch)["distillation"], expected)


def test_protogcd_separates_its_prototypes():
    method, batch, h, _ = spread_step("protogcd", separation_weight=0.3)
    w = unit(method.prototypes.weight)
    near = [mean([(w[k] @ w[j] / 0.1).exp() for j in range(6) if j != k]) for k in range(6)]
    expected = 0.65 * 0.3 * mean([each.log() for each in near])
    same(method, h, method.terms(h, batch)["separation"], expected)


def test_protogcd_refuses_a_single_class():
    with pytest.raises(GcdbenchError, match="at least two classes"):
        built(tiny_job("protogcd", k=1))


def acceptance(method, h):
    o = method.detector(h) / 0.1
    return (o[:, KNOWN:] - o[:, :KNOWN]).sigmoid()


def test_debgcd_trains_its_detector():
    method, batch, h, _ = spread_step("debgcd", detector_weight=0.7)
    u, y = acceptance(method, h), batch.labels
    one_vs_all = [
        -u[i, y[i]].log() + max(-(1 - u[i, k]).log() for k in range(KNOWN) if k != y[i])
        for i in ROWS
        if y[i] >= 0
    ]
    entropy = (-u * u.log() - (1 - u) * (1 - u).log())[y < 0].mean()
    apart = [2 * (u[i] - u[i + 12]).square().sum() for i in range(12) if y[i] < 0]
    expected = 0.7 * (mean(one_vs_all) + 0.1 * entropy + mean(apart))
    same(method, h, method.terms(h, batch)["detector"], expected)


@pytest.mark.parametrize(("threshold", "guidance"), [(0.4, True), (0.6, True), (0.4, False)])
def test_debgcd_weighs_each_sure_pseudo_label(threshold, guidance):
    settings = {"threshold": threshold, "guidance": guidance, "debias_weight": 3}
    method, batch, h, c = spread_step("debgcd", **settings)
    u, y, p = acceptance(method, h).detach(), batch.labels, (c / 0.1).softmax(1)
    g = (unit(h) @ unit(method.debiased.weight).T / 0.1).log_softmax(1)
    sure = [i for i in ROWS if y[i] < 0 and p[i].max() >= threshold]
    assert 0 < len(sure) < (y < 0).sum()
    hard = sum(-g[i, p[i].argmax()] * (abs(1 - 2 * u[i].max()) if guidance else 1) for i in sure)
    supervised = mean([-g[i, y[i]] for i in ROWS if y[i] >= 0])
    expected = 3 * (supervised + hard / (y < 0).sum()) / 2
    same(method, h, method.terms(h, batch)["debiased"], expected)


def test_debgcd_can_train_two_blocks():
    method, batch = first_batch("debgcd", trained_blocks=2)
    method.loss(batch)["debiased"].backward()
    assert [block.mlp.fc1.weight.grad.any() for block in method.encoder.blocks] == [True, True]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("legogcd", {"ler_weight": 0, "dkl": "off", "threshold": 0}),
        ("debgcd", {"debias_weight": 0, "detector_weight": 0, "threshold": 0}),
    ],
)
def test_with_its_own_terms_off_it_is_simgcd(name, settings):
    (method, batch), (base, same_batch) = first_batch(name, **settings), first_batch("simgcd")
    assert total(method.loss(batch)).item() == pytest.approx(total(base.loss(same_batch)).item())


def test_side_by_side_they_pay_for_the_trunk_passes_of_simgcd_alone(monkeypatch):
    passes, alike = [], TokenStore.alike

    def counting(store, views, cut):
        passes[-1] += views.augment.is_random
        return alike(store, views, cut)

    monkeypatch.setattr(TokenStore, "alike", counting)
    for names in (["simgcd"], ["simgcd", "legogcd", "protogcd"]):
        passes.append(0)
        problem = tiny_problem(preset=replace(PRESET, least_steps=None))
        solved(*(tiny_job(name, problem, epochs=2, batch_size=20) for name in names))
    assert passes == [6, 6]
