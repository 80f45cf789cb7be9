import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import gcdbench
from gcdbench.plugin import (
    LeaveOneOutRidge,
    NeighbourGraph,
    principal_whitening,
    within_class_whitening,
)
from helpers import blobs


def test_smoothing_equals_the_dense_product():
    features, values = blobs(0, count=40)[0], torch.randn(40, 3)
    nearest = torch.cdist(features, features).fill_diagonal_(9).topk(4, largest=False).indices
    edges = torch.zeros(40, 40).scatter_(1, nearest, 1)
    weights = torch.eye(40) + edges * (0.3 + 0.7 * edges.T)
    step = weights / weights.sum(1, keepdim=True)
    torch.testing.assert_close(NeighbourGraph(features, 4).smooth(values, 2), step @ step @ values)


def test_full_whitenings_leave_equal_variance_in_every_direction():
    labels = torch.arange(40_000) % 2
    noise = torch.randn(40_000, 3) @ torch.tensor([[3.0, 1, 0], [0, 1, 0], [0, 1, 2]])
    within = within_class_whitening(noise + 9 * labels[:, None], labels, shrinkage=0)
    for whitened in (noise @ principal_whitening(noise, power=0.5), noise @ within):
        covariance = whitened.T.cov()
        torch.testing.assert_close(covariance / covariance[0, 0], torch.eye(3), atol=0.01, rtol=0)


def test_each_ridge_prediction_equals_a_fit_without_that_row():
    features, targets = blobs(0, count=30)[0], torch.randn(30, 3)
    design = torch.cat([features, torch.ones(30, 1)], 1).numpy()
    expected = [
        Ridge(0.5, fit_intercept=False)
        .fit(np.delete(design, row, 0), np.delete(targets.numpy(), row, 0))
        .predict(design[[row]])[0]
        for row in range(30)
    ]
    np.testing.assert_allclose(
        LeaveOneOutRidge(features, 0.5).predict(targets), expected, atol=1e-4
    )


@pytest.fixture
def noisy():
    """Twenty classes, under noise that is strong in a few directions."""
    features, labels = blobs(0, count=2000, classes=20, width=48, noise=1.0)
    features[:, :4] += 0.5 * torch.randn(2000, 4)
    np.savez("noisy.npz", features=features, labels=labels)
    return "noisy.npz"


@pytest.mark.parametrize("protocol", ["standard", "fewshot", "longtail10"])
def test_it_beats_semi_supervised_kmeans(noisy, protocol):
    baseline, ours = gcdbench.run(
        "ss-kmeans,graph-gcd", noisy, protocol=protocol, settings={"all.starts": 5}
    )
    assert ours.metrics.standard.all > baseline.metrics.standard.all + 5
    assert ours.metrics.balanced.all > baseline.metrics.balanced.all + 5


def test_it_estimates_the_number_of_classes(noisy):
    assert 17 <= gcdbench.run("graph-gcd", noisy, k="estimate")[0].clusters <= 23


@pytest.mark.parametrize("seed", range(3))
def test_a_known_class_with_two_labels_keeps_its_name(noisy, seed):
    options = {"labelled_fraction": 0.02, "split_seed": seed}
    metrics = gcdbench.run("graph-gcd", noisy, k=30, **options)[0].metrics
    assert metrics.pinned.old > metrics.standard.old - 10
