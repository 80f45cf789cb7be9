from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.metrics import adjusted_rand_score

from gcdbench.parts import distance_bounds, plain_kmeans, workload
from gcdbench.parts.anchored_kmeans import AnchoredKMeans, BalancedKMeans
from gcdbench.parts.class_count import brent_class_count
from gcdbench.parts.distance_bounds import Bounds
from gcdbench.parts.nearest_centres import Points
from gcdbench.parts.plain_kmeans import PlainKMeans
from gcdbench.parts.seeding import greedy_seeds
from gcdbench.parts.ward import _Forest
from gcdbench.plugin import GcdbenchError, kmeans, semi_supervised_kmeans, ward
from helpers import blobs
from test_gpu_readiness import Copies, Waits


@pytest.fixture(params=["cpu", "cpu with bounds", "few starts at once", "gpu"])
def any_workload(request, monkeypatch):
    if request.param == "cpu with bounds":
        monkeypatch.setattr(distance_bounds, "_FEWEST_CELLS", 1)
        monkeypatch.setattr(distance_bounds, "_COST_OF_ONE_CELL", 2)
        monkeypatch.setattr(distance_bounds, "_CELLS_AT_ONCE", 8000)
    elif request.param == "few starts at once":
        monkeypatch.setattr(workload, "CPU", replace(workload.CPU, table_cells=3000))
    elif request.param == "gpu":
        monkeypatch.setattr(workload, "CPU", workload.GPU)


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
def test_semi_supervised_kmeans_equals_the_obvious_version(seed, balance, any_workload):
    features, truth = blobs(seed, noise=1.0)
    problem = (BalancedKMeans if balance else AnchoredKMeans)(features, labels := hide(truth), 9)
    seeds = problem.seed_centres(2, np.random.default_rng(seed))
    for centres, ours, last in zip(seeds, *problem.iterate(seeds, 10), strict=True):
        inertia, clusters, expected_last = obvious_lloyd(features, labels, centres, 10, balance)
        assert ours.clusters.tolist() == clusters.tolist()
        assert ours.inertia == pytest.approx(inertia, rel=1e-5)
        torch.testing.assert_close(last, expected_last)


def obvious_seeds(features, labels, k, rng):
    centres, free = [features[labels == c].mean(0) for c in range(3)], features[labels < 0]
    while len(centres) < k:
        odds = (free[:, None] - torch.stack(centres)).square().sum(2).amin(1).double().cumsum(0)
        centres.append(free[torch.searchsorted(odds, odds[-1] * rng.random())])
    return torch.stack(centres)


@pytest.mark.parametrize("seed", range(3))
def test_starts_side_by_side_give_the_best_of_one_after_another(seed, any_workload):
    features, truth = blobs(seed, noise=1.0)
    labels, rng = hide(truth), np.random.default_rng(seed)
    starts = [obvious_seeds(features, labels, 9, rng) for _ in range(7)]
    best = min((obvious_lloyd(features, labels, s, 200) for s in starts), key=lambda run: run[0])
    found = semi_supervised_kmeans(features, labels, 9, seed, starts=7)
    assert found.clusters.tolist() == best[1].tolist()


def assert_equals_scikit_learn(ours, theirs):
    assert ours.clusters.tolist() == theirs.labels_.tolist()
    assert ours.inertia == pytest.approx(theirs.inertia_, rel=1e-4)
    np.testing.assert_allclose(ours.centres, theirs.cluster_centers_, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_plain_kmeans_equals_scikit_learn(seed, any_workload):
    rng = np.random.default_rng(seed)
    count, width, k = rng.integers(100, 500), rng.integers(3, 40), rng.integers(1, 16)
    features = blobs(seed, count, width=width, noise=rng.uniform(0.2, 2))[0] * 3 + 10
    features = features.double() if seed % 4 == 0 else features
    theirs = KMeans(k, n_init=10, random_state=seed).fit(features.numpy())
    assert_equals_scikit_learn(kmeans(features, k, seed), theirs)


def test_plain_kmeans_stops_at_scikit_learns_tolerance(any_workload):
    features = torch.rand(3000, 2, generator=torch.Generator().manual_seed(0))
    theirs, settled = (
        KMeans(5, n_init=1, random_state=0, tol=tol).fit(features.numpy()) for tol in (1e-4, 0)
    )
    assert theirs.n_iter_ < settled.n_iter_
    assert_equals_scikit_learn(kmeans(features, 5, starts=1), theirs)


def test_plain_kmeans_draws_scikit_learns_seeds_where_rounding_decides_the_row():
    features = blobs(0, count=30_000, width=16)[0]
    problem = PlainKMeans(features, 30)
    ours = greedy_seeds(problem.points, 30, np.random.RandomState(0), 1)[0]
    theirs, _ = kmeans_plusplus(features.numpy() - features.numpy().mean(0), 30, random_state=0)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(4))
def test_an_empty_cluster_takes_the_farthest_point_as_in_scikit_learn(seed, any_workload):
    features, _ = blobs(seed)
    problem, seeds = PlainKMeans(features, 5), features[:5].index_fill(0, torch.tensor(seed), 9)
    [ours] = problem.converge((seeds - problem.mean)[None])
    assert_equals_scikit_learn(ours, KMeans(5, init=seeds.numpy()).fit(features.numpy()))


def test_bounds_skip_most_distances_and_miss_no_change(monkeypatch):
    features, _ = blobs(0, count=2000, noise=1.0)
    search, centres = Bounds(Points(features), 2, 24), features[:48].view(2, 24, -1)
    generator, sampled, cells = torch.Generator().manual_seed(0), distance_bounds._sampled_inner, []

    def counted(a, b, rows, columns):
        cells.append(len(rows))
        return sampled(a, b, rows, columns)

    monkeypatch.setattr(distance_bounds, "_sampled_inner", counted)
    for _ in range(40):
        centres = centres + 0.003 * torch.randn(centres.shape, generator=generator)
        gaps = (features[:, None] - centres[:, None]).square().sum(3)
        own = gaps.gather(2, search.nearest(centres)[..., None])[..., 0]
        assert (own - gaps.amin(2)).max() < 1e-6
    assert len(cells) == 39
    assert np.mean(cells) < gaps.numel() / 20


def host_waits(work):
    with Waits() as waits, Copies() as copies:
        work()
    return len(waits.seen + copies.seen)


@pytest.mark.parametrize(("k", "starts"), [(8, 2), (30, 40)])
def test_a_gpu_waits_three_times_an_iteration_and_never_for_a_draw(k, starts, monkeypatch):
    monkeypatch.setattr(workload, "CPU", workload.GPU)
    monkeypatch.setattr(plain_kmeans, "MAX_ITERATIONS", 5)
    features, truth = blobs(0, count=600, noise=3.0)
    labels = hide(truth)
    assert host_waits(lambda: semi_supervised_kmeans(features, labels, k, 0, starts, 5)) <= 25
    # Plain k-means also looks for empty clusters, and compares its starts at the end.
    assert host_waits(lambda: kmeans(features, k, 0, starts)) <= 25 + 3 * starts


def test_ward_on_a_gpu_waits_five_times_a_round(monkeypatch):
    monkeypatch.setattr(workload, "CPU", workload.GPU)
    features, rounds = blobs(0, count=1500, noise=1.0)[0], []
    merge = _Forest.merge_reciprocal_pairs
    monkeypatch.setattr(_Forest, "merge_reciprocal_pairs", lambda f: rounds.append(1) or merge(f))
    assert host_waits(lambda: ward(features)) <= 5 * len(rounds) + 10


def test_seeds_are_drawn_by_squared_distance_to_the_class_means():
    features, labels = torch.tensor([[0.0], [1.0], [3.0]]), torch.tensor([0, -1, -1])
    problem, rng = AnchoredKMeans(features, labels, 2), np.random.default_rng(0)
    drawn = problem.seed_centres(1000, rng)[:, 1, 0].tolist()
    assert drawn.count(3) / 1000 == pytest.approx(0.9, abs=0.03)


def test_a_known_class_without_labels_is_seeded_like_a_new_one():
    features, truth = blobs(0, noise=0.05)
    labels = hide(truth).where(truth != 1, -1)
    assert (
        adjusted_rand_score(truth, semi_supervised_kmeans(features, labels, 6, starts=5).clusters)
        == 1
    )


def test_more_clusters_than_distinct_points_still_gives_an_answer(any_workload):
    features, labels = torch.ones(5, 3), torch.tensor([0, -1, -1, -1, -1])
    assert semi_supervised_kmeans(features, labels, 8, starts=2).inertia == pytest.approx(
        0, abs=1e-5
    )
    assert len(kmeans(features, 8).clusters) == 5
    assert ward(features).cut(8).tolist() == [0, 1, 2, 3, 4]


def test_labels_on_every_point_leave_nothing_to_move(any_workload):
    features, truth = blobs(0)
    found = semi_supervised_kmeans(features, truth, 8, starts=2, balancing_iterations=2)
    assert found.clusters.tolist() == truth.tolist()


def test_plain_kmeans_refuses_no_clusters():
    with pytest.raises(GcdbenchError, match="needs a point, a cluster"):
        kmeans(torch.eye(3), 0)


@pytest.mark.parametrize("cluster", [ward, lambda features: kmeans(features, 2)])
def test_features_that_are_not_finite_are_refused(cluster):
    with pytest.raises(GcdbenchError, match="NaN"):
        cluster(torch.tensor([[0.0], [torch.nan], [1.0]]))


@pytest.mark.parametrize("noise", [1.0, 0.3, 1e-4])  # The last is beyond fp32 products.
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tile", [(64, 149), workload.GPU.ward_tile])
def test_ward_gives_scipys_tree(seed, noise, tile, monkeypatch):
    monkeypatch.setattr(workload, "CPU", replace(workload.CPU, ward_tile=tile))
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
