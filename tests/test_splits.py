import json
from dataclasses import replace

import numpy as np
import pytest

from gcdbench import GcdbenchError
from gcdbench.data.presets import PRESETS
from gcdbench.data.splits import make_split, subsample
from gcdbench_splits import class_lists, protocols
from helpers import labels_only

CIFAR100 = labels_only(np.repeat(np.arange(100), 500), "cifar100")
CIFAR10 = labels_only(np.repeat(np.arange(10), 5000), "cifar10")


@pytest.mark.parametrize(
    ("dataset", "protocol", "size", "first_drawn", "total"),
    [
        (CIFAR10, "standard", 12_500, 14149, 156_100_160),
        (CIFAR100, "standard", 20_000, 12836, 400_327_901),
        (CIFAR10, "fewshot", 1_000, 9394, 5_075_556),
        (CIFAR100, "fewshot", 250, 53, 328_813),
        (labels_only(np.repeat(np.arange(200), 30), "cub"), "fewshot", 60, 5, 8_879),
    ],
    ids=range(5),
)
def test_the_official_draw(dataset, protocol, size, first_drawn, total):
    labelled = make_split(dataset, protocol).labelled  # In class order, these are pool positions.
    assert (len(labelled), labelled.sum()) == (size, total)
    assert first_drawn in labelled


def test_listed_classes_are_known_and_renumbered_in_their_listed_order():
    split = make_split(labels_only(np.arange(400) % 200, "cub"))
    listed = class_lists()["cub"]
    assert split.targets[listed["known"] + listed["unknown"]].tolist() == list(range(200))
    assert set(split.labelled % 200) <= set(listed["known"])


def test_ncd_labels_every_known_image_and_leaves_only_new_ones():
    split = make_split(CIFAR100, "ncd")
    assert (len(split.labelled), len(split.unlabelled), split.only_new) == (40_000, 10_000, True)
    partial = make_split(CIFAR100, "ncd", labelled_fraction=0.5)
    assert (len(partial.labelled), len(partial.unlabelled)) == (20_000, 10_000)


@pytest.mark.parametrize(("protocol", "ratio"), [("longtail", 100), ("longtail10", 10)])
def test_long_tail_keeps_the_first_images_of_each_class(protocol, ratio):
    order = np.random.RandomState(0).permutation(100)
    expected = [
        500 * c + i for r, c in enumerate(order) for i in range(int(500 * ratio ** (-r / 99)))
    ]
    assert make_split(CIFAR100, protocol).indices.tolist() == sorted(expected)


def test_overrides_change_the_split_and_are_recorded():
    usual, reseeded = make_split(CIFAR10), make_split(CIFAR10, split_seed=1)
    assert usual.fingerprint != reseeded.fingerprint
    assert np.array_equal(usual.targets, reseeded.targets)
    named = make_split(CIFAR10, known_classes="7, 2", labelled_fraction=0.1)
    assert (named.class_names[:3], len(named.labelled)) == (["2", "7", "0"], 1000)
    assert named.changed == {"known_classes": "7, 2", "labelled_fraction": 0.1}
    assert make_split(CIFAR10, known_classes="5", labelled_fraction=0.5).changed == {}
    assert make_split(CIFAR10, known_classes="3").changed == {"known_classes": 3}


@pytest.mark.parametrize("protocol", protocols())
def test_quick_keeps_every_class_and_ten_labels_of_each_known_one(protocol):
    whole = make_split(CIFAR100, protocol)
    part = subsample(whole, PRESETS["quick"])
    assert 2000 <= len(part.indices) < 2500
    assert set(part.labelled) <= set(whole.labelled)
    assert set(part.unlabelled) <= set(whole.unlabelled)
    assert set(part.targets[~part.labelled_mask]) == set(whole.targets[~whole.labelled_mask])
    kept, had = (np.bincount(s.targets[s.labelled_mask]) for s in (part, whole))
    assert (kept >= np.minimum(had, 10)).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protocol": "few-shot"}, "Did you mean 'fewshot'"),
        ({"known_classes": 11}, "from 1 to 10"),
        ({"known_classes": "2,dog"}, "Unknown class 'dog'"),
        ({"labelled_fraction": 50}, "at most 1"),
        ({"labelled_fraction": 1e-9}, "0 labelled"),
        ({"known_classes": 10, "labelled_fraction": 1}, "0 unlabelled"),
    ],
)
def test_impossible_splits_are_refused(options, cause):
    with pytest.raises(GcdbenchError, match=cause):
        make_split(CIFAR10, **options)


def test_a_protocol_without_published_values_needs_them_given():
    aircraft = replace(CIFAR100, split_as="aircraft")
    with pytest.raises(GcdbenchError, match="no setting"):
        make_split(aircraft, "fewshot")
    assert len(make_split(aircraft, "fewshot", 5, 0.1).labelled) == 250


def test_split_command_prints_no_hidden_label(cli):
    document = json.loads(cli("split --dataset digits --format json").out)
    assert (len(document["labelled"]), len(document["unlabelled"])) == (450, 1347)
    header, *rows = (line.split(",") for line in cli("split --dataset digits").out.splitlines())
    assert header == ["index", "labelled", "label"]
    assert [int(index) for index, _, label in rows if label] == document["labelled"]
