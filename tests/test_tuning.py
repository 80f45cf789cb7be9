"""The validation protocol and `tune`, neither of which may depend on a hidden label."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gcdbench
from gcdbench.data.presets import Preset
from gcdbench.data.splits import UNSCORED, make_split, subsample, validation_of
from helpers import ON_PHOTOS, labels_only

GRID = {"gcd.lr": [1e-4, 0.03, 1.0], "gcd.epochs": 2, "gcd.head": False}


@pytest.mark.parametrize(
    ("protocol", "playing_new"), [("standard", 5), ("fewshot", 1), ("ncd", 5), ("longtail10", 5)]
)
def test_validation_scores_only_images_moved_from_l(protocol, playing_new):
    dataset = labels_only(np.arange(2000) % 20)
    base, split = (make_split(dataset, name) for name in (protocol, validation_of(protocol)))
    moved = split.unlabelled[split.scored]
    assert sorted([*split.labelled, *moved]) == base.labelled.tolist()
    assert split.unlabelled[~split.scored].tolist() == base.unlabelled.tolist()
    assert split.num_known == base.num_known - playing_new
    for target, name in enumerate(split.class_names):
        had, kept = ((dataset.labels[s.labelled] == int(name)).sum() for s in (base, split))
        assert (split.targets == target).sum() == had
        assert kept == (target < split.num_known) * (had if protocol == "ncd" else (had + 1) // 2)


@pytest.mark.parametrize("seed", range(5))
def test_the_split_and_its_subsample_ignore_the_labels_of_u(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(12, size=3000)
    seen = (labels % 3 == 0) & (rng.random(3000) < 0.5)
    shuffled = labels.copy()
    shuffled[~seen] = rng.permutation(labels[~seen])
    first, second = (
        subsample(
            make_split(replace(labels_only(each), labelled=seen), "validation"),
            Preset("small", images=500),
        )
        for each in (labels, shuffled)
    )
    assert first.fingerprint == second.fingerprint
    assert 400 < len(first.indices) < 600
    assert set(first.targets[~seen[first.indices]]) == {UNSCORED}


def write_list(name, photos, shuffle):
    files = sorted(photos.glob("*/*.png"))
    labels = np.array([file.parent.name for file in files])
    seen = (labels < "e") & (np.arange(60) % 10 < 6)
    if shuffle:
        labels[~seen] = np.random.default_rng(0).permutation(labels[~seen])
    rows = (
        f"{file},{label},{int(s)}\n" for file, label, s in zip(files, labels, seen, strict=True)
    )
    Path(name).write_text("file,label,labelled\n" + "".join(rows))
    return name


def test_shuffling_the_labels_of_u_changes_neither_the_scores_nor_the_choice(photos):
    true, shuffled = (
        gcdbench.tune(
            "gcd", write_list(n, photos, n != "a.csv"), backbone="random-tiny", settings=GRID
        )[0]
        for n in ("a.csv", "b.csv")
    )
    assert true.chosen == shuffled.chosen
    assert len(set(true.chosen.scores.values())) > 1
    assert true.metrics.standard != shuffled.metrics.standard


def test_only_the_best_runs_under_the_asked_protocol_and_its_row_says_so(cli, photos):
    grid = "--set ss-kmeans.starts=1,2,30 --seeds 0,1"
    outcome = cli(f"tune {ON_PHOTOS} --methods ss-kmeans,kmeans {grid}")
    assert (outcome.status, outcome.err.count("<- chosen")) == (0, 1)
    rows = json.loads(cli("table --format json").out)
    tried = {row["changed"]: row["all"] for row in rows if row["protocol"] == "validation"}
    final = {row["method"]: row for row in rows if row["protocol"] == "standard"}
    assert (len(tried), len(rows), final["ss-kmeans"]["seeds"]) == (3, 5, 2)
    assert tried[final["ss-kmeans"]["changed"]] == max(tried.values()) > min(tried.values())
    assert "chosen among 3 under validation" in final["ss-kmeans"]["notes"]
    assert "chosen" not in final["kmeans"]["notes"]
    assert len(list(Path("results").rglob("*.safetensors"))) == 4


def test_a_setting_that_diverges_only_loses_and_the_choice_outlives_a_second_run(photos):
    options = {"backbone": "random-tiny", "protocol": "fewshot", "labelled_fraction": 0.6}
    settings = {"simgcd.lr": [1e30, 0.01], "simgcd.epochs": 3}
    [result] = gcdbench.tune("simgcd", photos, settings=settings, **options)
    assert (result.chosen.protocol, result.changed["lr"]) == ("validation-fewshot", 0.01)
    assert list(result.chosen.scores.values()).count(None) == 1
    settings["simgcd.lr"] = 0.01
    [again] = gcdbench.run("simgcd", photos, settings=settings, curve=True, **options)
    assert again.chosen == result.chosen
    settings["simgcd.lr"] = [1e30, 1e31]
    with pytest.raises(gcdbench.RunsFailed, match="The loss became"):
        gcdbench.tune("simgcd", photos, settings=settings, **options)


def test_a_validation_run_is_exported_and_scored_on_its_moved_images(cli, vectors):
    [result] = gcdbench.run("kmeans", vectors, protocol="validation")
    gcdbench.export(result, "rows.csv")
    assert len(Path("rows.csv").read_text().splitlines()) - 1 == result.run.data.unlabelled < 30
    predictions = next(Path("results").rglob("predictions.csv"))
    scored = cli("score --dataset vectors.npz --protocol validation --format json", predictions)
    assert json.loads(scored.out)["all"] == result.metrics.standard.all


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "several values to choose among"),
        ("--set all.starts=1,2 --protocol validation", "runs validation by itself"),
        ("--set all.starts=1,2 --known-classes 1", "labels of two classes"),
        ("--set all.starts=1,2 --test", "held-out images"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_run(cli, vectors, options, cause):
    assert cause in cli(f"tune --dataset vectors.npz --methods ss-kmeans {options}").err
    assert not list(Path().rglob("*.json"))
