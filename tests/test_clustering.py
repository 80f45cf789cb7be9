import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from gcdbench.parts import ward as ward_module
from gcdbench.parts.class_count import brent_class_count
from gcdbench.parts.kmeans import AnchoredKMeans
from gcdbench.plugin import GcdbenchError, kmeans, semi_supervised_kmeans, ward
from helpers import blobs


def hide(labels):
    return labels.where((labels < 3) & (torch.arange(len(labels)) < 60), -1)


def obvious_lloyd(features, labels, centres, iterations, balance=False):
    """The lowest inertia, its assignment, and the last centres."""
    free, k, best = (labels < 0).nonzero()[:, 0].tolist(), len(centres), None
    room = [max(-(-len(labels) // k) - int((labels == c).sum()), 0) for c in range(k)]
    for iteration in range(iterations):
        gaps = (features[:, None] - centres).square().sum(2)
        clusters = labels.where(labels >= 0, gaps.argmin(1))
        inertia = float(gaps[range(len(labels)), clusters].sum())
        for _ in range(iteration * balance):
            members = [[i for i in free if clusters[i] == c] for c in range(k)]
            open_ = [c for c in range(k) if len(members[c]) < room[c]]
            for c in range(k if open_ else 0):
                for i in sorted(members[c], key=lambda i: gaps[i, c])[room[c] :]:
                    clusters[i] = open_[gaps[i, open_].argmin()]
        before, centres = centres, centres.clone()
        for c in range(k):
            if (clusters == c).any() and not (balance and (labels == c).any()):
                centres[c] = features[clusters == c].mean(0)
        if best is None or inertia < best[0]:
            best = inertia, clusters
        if (centres - before).norm(dim=1).sum() ** 2 < 1e-4:
            break
    return *best, centres


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_semi_supervised_kmeans_equals_the_obvious_version(seed, balance):
    features, truth = blobs(seed, noise=1.0)
    problem = AnchoredKMeans(features, labels := hide(truth), 9)
    centres = problem.seed_centres(np.random.default_rng(seed))
    ours, last = problem.iterate(centres, 10, balance=balance)
    inertia, clusters, expected_last = obvious_lloyd(features, labels, centres, 10, balance)
    assert ours.clusters.tolist() == clusters.tolist()
    assert ours.inertia == pytest.approx(inertia, rel=1e-5)
    torch.testing.assert_close(last, expected_last)


def test_seeds_are_drawn_by_squared_distance_to_the_class_means():
    features, labels = torch.tensor([[0.0], [1.0], [3.0]]), torch.tensor([0, -1, -1])
    problem, rng = AnchoredKMeans(features, labels, 2), np.random.default_rng(0)
    drawn = [float(problem.seed_centres(rng)[1]) for _ in range(1000)]
    assert drawn.count(3) / 1000 == pytest.approx(0.9, abs=0.03)


def test_a_known_class_without_labels_is_seeded_like_a_new_one():
    features, truth = blobs(0, noise=0.05)
    labels = hide(truth).where(truth != 1, -1)
    assert (
        adjusted_rand_score(truth, semi_supervised_kmeans(features, labels, 6, starts=5).clusters)
        == 1
    )


def test_more_clusters_than_distinct_points_still_gives_an_answer():
    features, labels = torch.ones(5, 3), torch.tensor([0, -1, -1, -1, -1])
    assert semi_supervised_kmeans(features, labels, 8, starts=2).inertia == pytest.approx(
        0, abs=1e-5
    )
    assert len(kmeans(features, 8).clusters) == 5
    assert ward(features).cut(8).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("cluster", [ward, lambda features: kmeans(features, 2)])
def test_features_that_are_not_finite_are_refused(cluster):
    with pytest.raises(GcdbenchError, match="NaN"):
        cluster(torch.tensor([[0.0], [torch.nan], [1.0]]))


@pytest.mark.parametrize("noise", [1.0, 0.3, 1e-4])  # The last is beyond fp32 products.
@pytest.mark.parametrize("seed", range(3))
def test_ward_gives_scipys_tree(seed, noise, monkeypatch):
    monkeypatch.setattr(ward_module, "_COLUMNS", 149)
    monkeypatch.setattr(ward_module, "_QUERIES", 64)
    features, _ = blobs(seed, count=299, width=24, noise=noise)
    tree, expected = ward(features), linkage(features.double(), "ward")
    np.testing.assert_allclose(tree.heights, expected[:, 2], rtol=1e-6)
    for k in (1, 2, 6, 40, 200):
        assert adjusted_rand_score(tree.cut(k), fcluster(expected, k, "maxclust")) == 1


def test_ward_copes_with_duplicates_and_ties():
    grid = torch.cartesian_prod(torch.arange(6.0), torch.arange(6.0))
    clusters = ward(torch.cat([grid, grid, grid + 100])).cut(2)
    assert clusters.tolist() == [0] * 72 + [1] * 36


def test_brent_finds_about_the_true_number_of_classes():
    features, truth = blobs(0, count=400, classes=20, width=32, noise=0.5)
    labels = truth.where((truth < 10) & (torch.arange(400) < 200), -1)
    assert 15 <= brent_class_count(features, labels, 10, 100) <= 25
