"""The Poincare ball, and the two methods that train in it."""

import math

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import equations
from equations import mean, other
from gcdbench.authoring.registry import Registry
from gcdbench.backbones.trunk import Trunk
from gcdbench.plugin import Draw, GcdbenchError, PoincareBall, PoincareLinear, Setup, unit
from gcdbench.runtime.compute import choose_compute
from gcdbench.training.optimisers import Optimisers
from helpers import (
    assert_same_loss_and_gradients,
    built,
    first_batch,
    solved,
    tiny_job,
    tiny_problem,
)


def exp(v, c):
    return (c**0.5 * v.norm()).tanh() * v / (c**0.5 * v.norm())


def keep(v, c):
    return v if v.norm() <= 0.999 / c**0.5 else v / v.norm() * 0.999 / c**0.5


def place(v, c, radius):
    return keep(exp(v * min(1, radius / (v.norm() + 1e-5)), c), c)


def add(x, y, c):
    numerator = (1 + 2 * c * x @ y + c * y @ y) * x + (1 - c * x @ x) * y
    return numerator / (1 + 2 * c * x @ y + c**2 * (x @ x) * (y @ y) + 1e-5)


def distances(points, c):
    lengths = torch.stack([add(-x, y, c).norm() for x in points for y in points])
    return 2 / c**0.5 * (c**0.5 * lengths).atanh().view(len(points), -1)


def linear(layer, x, c, bias_c):
    """By Mobius' matrix product, which needs no logarithmic map."""
    product = layer.weight.double() @ x
    length = (product.norm() / x.norm() * (c**0.5 * x.norm()).atanh()).tanh() / c**0.5
    turned = keep(length * product / product.norm(), c)
    return keep(add(turned, exp(layer.bias.double(), c), bias_c), c)


def representation_loss(points, labels, s, epoch):
    z, closeness, t = unit(points), -distances(points, s.curvature), s.angle_temperature
    images, w = torch.arange(len(z)) % (len(z) // 2), s.supervised_weight
    angle = (1 - w) * equations.info_nce(z, t) + w * equations.sup_con(z @ z.T, labels, 0.07 * t)
    if s.model_dump().get("contrast_unlabelled_only"):
        angle = angle + (1 - w) * (equations.info_nce(z[labels < 0], t) - equations.info_nce(z, t))
        images = images.where(labels < 0, -1)
    distance = (1 - w) * equations.sup_con(closeness, images, 1)
    distance = distance + w * equations.sup_con(closeness, labels)
    share = s.distance_weight * (epoch + 1) / s.epochs
    return (1 - share) * angle + share * distance


@pytest.mark.parametrize("curvature", [0.05, 1])
def test_points_and_distances_follow_their_equations(curvature):
    lengths = torch.tensor([0.01, 0.3, 0.8, 1.2, 3, 50])[:, None]  # Either side of the clip.
    vectors = (lengths * unit(torch.randn(6, 5))).double().requires_grad_()
    ball, mix = PoincareBall(curvature), torch.randn(6, 6).fill_diagonal_(0)
    ours = ball.distances(ball.place(vectors, 1.5))
    expected = distances([place(v, curvature, 1.5) for v in vectors], curvature)
    assert_same_loss_and_gradients((ours * mix).sum(), (expected * mix).sum(), [vectors], 1e-9)


def test_the_distance_from_the_origin_is_twice_the_vectors_length():
    ball, vectors = PoincareBall(0.1), torch.cat([torch.zeros(1, 5), torch.randn(4, 5)])
    points = ball.exp(vectors)
    torch.testing.assert_close(ball.log(points), vectors)
    torch.testing.assert_close(
        ball.distances(points)[0], 2 * vectors.norm(dim=1), atol=1e-3, rtol=0
    )


def test_twins_the_origin_and_the_rim_keep_finite_gradients():
    far = 1e4 * torch.randn(3, 5)
    vectors = torch.cat([far, far, -far, torch.zeros(2, 5)]).requires_grad_()
    ball = PoincareBall(0.1)
    points = ball.place(vectors, 1e6)
    torch.testing.assert_close(points[:9].norm(dim=1), torch.full((9,), 0.999 / 0.1**0.5))
    (ball.distances(points).sum() + PoincareLinear(5, 3, ball)(points).sum()).backward()
    assert vectors.grad.isfinite().all()


def test_a_capped_distance_still_has_a_gradient():
    points = torch.tensor([[0.999, 0], [-0.999, 0]], requires_grad=True, dtype=torch.float64)
    gap = PoincareBall(1).distances(points * (1 + 5e-4))[0, 1]
    assert gap.item() <= 2 * math.atanh(1 - 1e-5) + 1e-9
    assert torch.autograd.grad(gap, points)[0].abs().sum() > 0


@pytest.mark.parametrize("curvature", [0, -1, math.nan])
def test_a_ball_needs_a_positive_curvature(curvature):
    with pytest.raises(GcdbenchError, match="curvature above 0"):
        PoincareBall(curvature)


def test_the_ball_stays_in_fp32_in_a_bf16_run():
    in_bf16, in_fp32 = (
        built(tiny_job("hyp-simgcd", tiny_problem(compute=choose_compute("cpu", precision))))
        for precision in ("bf16", "fp32")
    )
    h = torch.randn(8, in_fp32.encoder.width).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        points = in_bf16.ball.place(h, 2)
        found = in_bf16.ball.distances(points), in_bf16.classifier(points)
    exact = in_fp32.ball.place(h.float(), 2)
    assert torch.equal(found[0], in_fp32.ball.distances(exact))
    assert torch.equal(found[1], in_fp32.classifier(exact))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"curvature": 0.3, "clip_radius": 0.05, "distance_weight": 1, "epochs": 90},
        {"distance_weight": 0, "angle_temperature": 0.4, "supervised_weight": 0.6},
        {"head": False, "contrast_unlabelled_only": True},
    ],
    ids=str,
)
def test_hyp_gcd_loss(settings):
    method, batch = first_batch("hyp-gcd", epoch_number=79, **settings)
    s, h = method.settings, method.encoder(batch.views)
    vectors = (method.head(h) if s.head else h).double()
    points = torch.stack([place(v, s.curvature, s.clip_radius) for v in vectors])
    expected = representation_loss(points, batch.labels, s, 79)
    assert_same_loss_and_gradients(method.loss(batch), expected, method.parameters(), 2e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"angle_temperature": 0.3, "entropy_weight": 2},
        {"bias_curvature": "ball"},
        {"joint_training": False},
    ],
    ids=str,
)
def test_hyp_simgcd_loss(settings):
    method, batch = first_batch("hyp-simgcd", epoch_number=79, curvature=0.1, **settings)
    s, y, rows = method.settings, batch.labels, range(24)
    points = torch.stack([place(h, 0.1, 1) for h in method.encoder(batch.views).double()])
    read = points if s.joint_training else points.detach()
    bias_curvature = {"official": 1, "ball": 0.1}[s.bias_curvature]
    c = torch.stack([linear(method.classifier, x, 0.1, bias_curvature) for x in read])
    p, q = (c / 0.1).softmax(1), (c / 0.04).softmax(1).detach()
    supervised = mean([-p[i, y[i]].log() for i in rows if y[i] >= 0])
    distilled = mean([-(q[other(i, 24)] * p[i].log()).sum() for i in rows])
    entropy = math.log(6) + (p.mean(0) * p.mean(0).log()).sum()
    expected = 0.65 * (distilled + s.entropy_weight * entropy) + 0.35 * supervised
    expected = expected + representation_loss(points, y, s, 79)
    assert_same_loss_and_gradients(method.loss(batch), expected, method.parameters(), 2e-4)


@pytest.mark.parametrize(("settings", "rate"), [({}, 0.01), ({"classifier_lr": 0.003}, 0.003)])
def test_the_classifier_has_adam_at_a_constant_rate_and_the_block_has_sgd(settings, rate):
    method, batch = first_batch("hyp-simgcd", epoch_number=100, **settings)
    before = {name: p.detach().clone() for name, p in method.named_parameters()}
    for parameter in method.parameters():
        parameter.grad = torch.full_like(parameter, 7.0)
    Optimisers(method, batch.epoch.stage, 200).step(Draw(batch.images, batch.views, batch.epoch))
    assert {name.split(".")[0] for name in before} == {"encoder", "classifier"}
    for name, after in method.named_parameters():
        decay = 5e-5 * before[name] * (after.ndim > 1)
        step = rate if name.startswith("classifier") else 0.05005 * (7 + decay)
        torch.testing.assert_close(after.data, before[name] - step, atol=2e-7, rtol=0)


@pytest.mark.parametrize("radius", [0.3, 30])
def test_hyp_simgcd_assigns_and_predicts_by_its_classifier(radius):
    [solution] = solved(tiny_job("hyp-simgcd", clip_radius=radius, epochs=3, batch_size=20))
    method, h = solution.method, solution.method.encoder.embed()
    assert ((h.norm(dim=1) > radius) == (radius < 1)).all()
    with torch.no_grad():
        points = [place(row, 0.01, radius) for row in h.double()]
        expected = torch.stack([linear(method.classifier, x, 0.01, 1) for x in points])
        torch.testing.assert_close(
            method.scores(method.embed()), expected.float(), atol=1e-3, rtol=0
        )
        assert torch.equal(method.predict(method.embed()), expected.argmax(1))
    assert torch.equal(solution.assignment.clusters, expected.argmax(1))


def test_hyp_gcd_ends_in_plain_kmeans_unless_asked_to_keep_the_labels():
    plain, anchored = solved(tiny_job("hyp-gcd"), tiny_job("hyp-gcd", assign="sskmeans"))
    task = plain.method.task
    answer, hidden = plain.assignment, ~task.labelled_mask
    expected = KMeans(6, n_init=10, random_state=0).fit_predict(answer.features[hidden])
    assert adjusted_rand_score(expected, answer.clusters[hidden]) == 1
    assert torch.equal(anchored.assignment.clusters[~hidden], task.labels[~hidden])


def test_they_share_each_trunk_pass_with_their_bases_and_lose_nothing_by_it(monkeypatch):
    def jobs(*names):
        problem = tiny_problem()
        return [tiny_job(name, problem, epochs=2, batch_size=20) for name in names]

    [alone] = solved(*jobs("hyp-simgcd"))
    passes, trunk = [], Trunk.tokens
    monkeypatch.setattr(Trunk, "tokens", lambda *arguments: passes.append(1) or trunk(*arguments))
    shared, *_ = solved(*jobs("hyp-simgcd", "simgcd", "hyp-gcd", "gcd"))
    assert len(passes) == 2 * 3  # Two epochs of three steps. The evaluation view is cached.
    assert shared.curve == alone.curve
    assert np.array_equal(shared.clusters, alone.clusters)


@pytest.mark.parametrize(
    ("name", "dataset", "backbone", "expected"),
    [
        ("hyp-gcd", "scars", "dino", (0.1, 1.2, 1, 1)),
        ("hyp-gcd", "cifar100", "dino", (0.01, 1, 0.5, 1)),
        ("hyp-simgcd", "cub", "dino", (0.1, 2, 1, 0.3)),
        ("hyp-simgcd", "scars", "dinov2-reg", (0.1, 1.2, 1, 0.35)),
        ("hyp-simgcd", "herbarium19", "dino", (0.1, 2.3, 1, 0.4)),
        ("hyp-simgcd", "cifar100", "dino", (0.01, 1, 0.5, 1)),
    ],
)
def test_published_settings_follow_the_data_set_and_backbone(name, dataset, backbone, expected):
    method = Registry().find(name)[0].load()
    setup = Setup(dataset, "standard", "paper", backbone, only_new=False, long_tailed=False)
    s = method.settings_type()(**method.defaults(setup))
    assert (s.curvature, s.clip_radius, s.distance_weight, s.angle_temperature) == expected
    assert s.model_dump().get("entropy_weight", 1) == 1
