import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from gcdbench.data.splits import Split
from gcdbench.results import matching
from gcdbench.results.matching import name_known_clusters
from gcdbench.results.metrics import evaluate
from helpers import labels_only


def scored(labels, clusters, known):
    """Each known class gets one labelled image besides."""
    targets = np.array([*range(known), *labels])
    every = np.arange(len(targets))
    split = Split(labels_only(targets), "test", every, targets, every < known, [], known, False)
    return evaluate(np.array(clusters), split)


def figures(accuracy):
    return pytest.approx([accuracy.all, accuracy.old, accuracy.new])


def test_the_worked_example():
    metrics = scored([0, 0, 0, 1, 2, 2], [0, 0, 0, 1, 0, 0], known=2)
    assert figures(metrics.standard) == [400 / 6, 100, 0]
    assert figures(metrics.two_matchings) == [100, 100, 100]
    assert figures(metrics.balanced) == [200 / 3, 100, 0]
    assert (metrics.confusion.old_right, metrics.confusion.new_as_old) == (4, 2)


def test_pinning_shows_a_swap_that_the_free_matching_hides():
    metrics = scored([0, 0, 1, 1, 2, 2, 3], [2, 2, 1, 1, 0, 0, 7], known=2)
    assert figures(metrics.standard) == [100, 100, 100]
    assert figures(metrics.pinned) == [300 / 7, 50, 100 / 3]
    assert [metrics.nmi, metrics.ari] == pytest.approx([100, 100])


@pytest.mark.parametrize("seed", range(10))
def test_the_matching_is_the_best_of_all_permutations(seed):
    rng = np.random.default_rng(seed)
    labels, clusters = rng.integers(4, size=40), rng.integers(rng.integers(2, 7), size=40)
    best = max(np.mean(np.array(order)[clusters] == labels) for order in permutations(range(6)))
    metrics = scored(labels, clusters, known=2)
    old_share = np.mean(labels < 2)
    assert metrics.standard.all == pytest.approx(100 * best)
    assert 100 * best == pytest.approx(
        old_share * metrics.standard.old + (1 - old_share) * metrics.standard.new
    )
    assert metrics.pinned.all <= metrics.standard.all <= metrics.two_matchings.all
    assert sum(dict(metrics.confusion).values()) == 40


def test_an_empty_group_is_missing():
    assert scored([2, 3], [0, 1], known=2).standard.old is None
    assert scored([0, 1], [0, 1], known=2).balanced.new is None


def test_a_cluster_for_every_image_needs_no_huge_table():
    assert scored(np.arange(50_000) % 10, np.arange(50_000), known=5).standard.all == pytest.approx(
        0.02
    )


def test_known_clusters_are_named_from_the_visible_labels():
    clusters, labels = np.array([9, 9, 4, 4, 700, 0]), np.array([0, -1, 2, -1, -1, -1])
    assert name_known_clusters(clusters, labels).tolist() == [0, 0, 2, 2, 3, 1]


@pytest.mark.parametrize("images", [15, 150, 1500])
def test_few_rows_of_a_tall_table_give_its_very_matching(monkeypatch, images):
    monkeypatch.setattr(matching, "LARGEST_SQUARE", 0)
    for seed in range(100):
        rng = np.random.default_rng(seed)
        labels = rng.integers(rng.integers(1, 20), size=images)
        clusters = 200 - rng.geometric(0.2, images) if seed % 2 else rng.integers(200, size=images)
        table = matching.count_table(clusters, labels)
        whole = dict(zip(*linear_sum_assignment(table.max() - table), strict=True))
        assert matching.match(clusters, labels).tolist() == [whole.get(c, -1) for c in clusters]


def test_a_cluster_for_each_of_375000_images_in_1000_classes_takes_little_memory():
    clusters = np.arange(375_000)
    tracemalloc.start()
    try:
        accuracy = matching.matched_accuracy(clusters, clusters % 1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (accuracy, peak < 300e6) == (1000 / 375_000, True)
