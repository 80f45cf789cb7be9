"""The steps of `discover` on made-up features, whose classes and scenes are known."""

import numpy as np
import pytest
import torch

from gcdbench.discovery import fitting
from gcdbench.discovery.advice import most_helpful
from gcdbench.discovery.census import Census, take_census
from gcdbench.discovery.model import About
from gcdbench.discovery.scenes import find_scenes
from gcdbench.plugin import NeighbourGraph, unit
from gcdbench.results.matching import matched_accuracy

WIDTH = 64


def around(centres, counts, spread):
    """Points near each centre, and the centre of each."""
    owners = torch.arange(len(centres)).repeat_interleave(torch.as_tensor(counts))
    return unit(centres[owners] + spread * unit(torch.randn(len(owners), WIDTH))), owners


def collection(sizes, seed=0, spread=0.7):
    """Features, classes, and labels for three photos of each of two classes."""
    torch.manual_seed(seed)
    features, classes = around(unit(torch.randn(len(sizes), WIDTH)), sizes, spread)
    labels = torch.full_like(classes, -1)
    for label in (0, 1):
        labels[(classes == label).nonzero()[:3, 0]] = label
    order = torch.randperm(len(classes))
    return features[order], classes[order], labels[order]


def fitted(features, labels, k=None):
    def describe(count):
        return About(backbone="", weights_sha256="", resolution=0, groups=[""] * count, known=2)

    return fitting.fit(features, labels, torch.arange(len(labels)), k, 0, describe)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lengths", [(1, 1), (1, 4), (3, 3), (20, 40)], ids=str)
def test_scenes_are_the_bursts_whatever_their_length(seed, lengths):
    scenes, _, labels = collection([20] * 3 + [4], seed)
    counts = torch.randint(lengths[0], lengths[1] + 1, (len(scenes),))
    frames, truth = around(scenes, counts, 0.2)
    assert matched_accuracy(find_scenes(frames, labels[truth]).numpy(), truth.numpy()) == 1


def test_copies_of_every_frame_do_not_hide_the_bursts():
    scenes, _, labels = collection([20] * 3)
    frames, truth = around(scenes, [3] * 60, 0.2)
    copies, frame = around(frames, [2] * 180, 0.01)
    found = find_scenes(copies, labels[truth][frame])
    assert matched_accuracy(found.numpy(), truth[frame].numpy()) == 1


def test_classes_of_very_like_photos_are_not_taken_for_bursts():
    features, _, labels = collection([10] * 60, spread=0.3)
    assert len(find_scenes(features, labels).unique()) == 600


def test_a_burst_with_two_labels_is_parted_and_keeps_both():
    scenes, _, labels = collection([20] * 3)
    frames, truth = around(scenes, [3] * 60, 0.2)
    labels = labels[truth]
    labels[:3] = torch.tensor([0, 1, -1])
    groups = fitted(frames, labels).placement.groups
    assert groups[:3].tolist() == [0, 1, int(frames[2] @ frames[1] > frames[2] @ frames[0])]


@pytest.mark.parametrize("seed", range(3))
def test_even_sizes_are_assumed_only_where_they_show(seed):
    features, _, labels = collection([25] * 14, seed)
    assert take_census(features, labels, None) == Census(14, True)
    assert take_census(features, labels, 20) == Census(20, False)
    for sizes in (np.geomspace(60, 12, 14).astype(int), [25] * 13 + [400]):
        features, _, labels = collection(sizes, seed)
        census = take_census(features, labels, None)
        assert (census.is_even, 13 <= census.groups <= 17) == (False, True)


def test_more_known_classes_do_not_change_the_count():
    features, classes, labels = collection(np.geomspace(40, 12, 14).astype(int))
    many = classes.where(torch.arange(len(classes)) % 3 == 0, -1)
    assert take_census(features, many, None) == take_census(features, labels, None)


def test_scenes_beyond_the_sample_are_placed_by_the_model(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_GROUPED", 200)
    features, classes, labels = collection([200] * 4)
    labels = classes.where(classes == 0, labels)
    labels[-1] = 1  # Wrong, and among more labels than the sample takes.
    groups = fitted(features, labels, k=4).placement.groups
    assert groups[-1] == 1
    assert matched_accuracy(groups[:-1].numpy(), classes[:-1].numpy()) == 1


@pytest.mark.parametrize("seed", range(3))
def test_confident_photos_are_right_where_many_others_are_not(seed):
    torch.manual_seed(seed)
    centres = unit(torch.randn(8, WIDTH))
    centres[4:] = unit(centres[4] + 0.15 * centres[4:].roll(1, 1))  # Four look-alikes.
    features, classes = around(centres, [40] * 8, 0.7)
    labels = classes.where((classes < 2) & (torch.arange(320) % 40 < 3), -1)
    placement = fitted(features, labels, k=8).placement
    sure = placement.confidence >= 0.9
    assert matched_accuracy(placement.groups.numpy(), classes.numpy()) < 0.85
    assert matched_accuracy(placement.groups[sure].numpy(), classes[sure].numpy()) > 0.95
    assert sure.sum() > 120


def test_labels_are_asked_for_across_the_doubtful_classes():
    features, classes, _ = collection([100] * 6)
    is_labelled = torch.arange(600) < 300
    confidence = torch.where(classes < 3, 0.5, 0.999)
    asked = most_helpful(NeighbourGraph(features, 10), confidence, is_labelled)
    assert (len(asked.unique()), bool(is_labelled[asked].any())) == (50, False)
    assert set(classes[asked].tolist()) == set(classes[asked[:10]].tolist()) == {0, 1, 2}


@pytest.mark.parametrize("k", [None, 13])
def test_two_groups_that_a_user_has_merged_stay_merged(k):
    features, classes, labels = collection([25] * 14)
    labels[labels == 1] = -1
    for merged in (1, 2):
        labels[(classes == merged).nonzero()[:6, 0]] = 1
    groups = fitted(features, labels, k).placement.groups
    assert matched_accuracy(groups.numpy(), classes.where(classes != 2, 1).numpy()) == 1
