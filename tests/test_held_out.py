"""`--test`: each data set's held-out images, and their board."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import gcdbench
from gcdbench.data.catalogue import load_dataset
from gcdbench.data.held_out import held_out_split
from gcdbench.data.presets import PRESETS
from gcdbench.data.splits import make_split
from gcdbench.results.matching import matched_accuracy
from gcdbench.training.trainer import Trainer
from gcdbench_splits import class_lists
from helpers import ON_PHOTOS, write_image
from test_named_data import write_cars, write_cub, write_folders

TINY = {"backbone": "random-tiny", "settings": {"simgcd.epochs": 4}}


def hold_out(photos, layout="{split}/{name}", test="test"):
    """Moves three images of each class into the test split."""
    for number, file in enumerate(sorted(photos.glob("*/*.png"))):
        split = test if number % 10 < 3 else "train"
        folder = photos / layout.format(split=split, name=file.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        file.rename(folder / file.name)
    return photos


def held_out(name, root=None):
    split = held_out_split(make_split(load_dataset(name, root)), PRESETS["paper"])
    files = [Path(path) for path in split.dataset.items.paths]
    return files, [split.class_names[target] for target in split.targets]


@pytest.mark.parametrize(
    ("layout", "test"),
    [("{split}/{name}", "test"), ("{name}/{split}", "Testing"), ("x/{split}/{name}/images", "val")],
)
def test_own_folders_give_their_test_split(photos, layout, test):
    files, names = held_out(hold_out(photos, layout, test))
    assert names == list("aaabbbcccdddeeefff")
    assert all({test, name} <= set(file.parts) for file, name in zip(files, names, strict=True))


def test_each_benchmark_gives_its_own(tmp_path):
    files, names = held_out("cub50", write_cub(tmp_path / "cub"))
    assert (len(files), files[7].name, names[7]) == (50, "m.jpg", "008.Bird")

    cars = write_cars(tmp_path / "cars")
    fields = [(name, object) for name in ("x1", "y1", "x2", "y2", "class", "fname")]
    records = np.array([[(0, 0, 9, 9, 196 - n, f"{n}.jpg") for n in range(196)]], fields)
    savemat(cars / "cars_test_annos_withlabels.mat", {"annotations": records})
    files, names = held_out("scars", cars)
    assert (files[1], names[1]) == (cars / "cars_test" / "1.jpg", "195")

    (planes := tmp_path / "planes").mkdir()
    (planes / "images_variant_trainval.txt").write_text("".join(f"{n} M {n}\n" for n in range(100)))
    (planes / "images_variant_test.txt").write_text("0100 M 7\n0101 M 10\n")
    assert held_out("aircraft", planes) == (
        [planes / "images" / f"010{n}.jpg" for n in (0, 1)],
        ["M 7", "M 10"],
    )

    wnids = class_lists()["imagenet100"]["wnids"]
    for name, train, test, classes in (
        ("imagenet100", "train", "val", wnids),
        ("herbarium19", "small-train", "small-validation", list(map(str, range(683)))),
    ):
        write_folders(tmp_path / name / train, classes)
        write_folders(tmp_path / name / test, classes)
        files, names = held_out(name, tmp_path / name)
        assert [file.parts[-3:-1] for file in files] == [(test, each) for each in names]
        assert len(files) == 3 * len(classes)


def test_the_score_is_that_of_the_saved_models_predictions(photos):
    results = gcdbench.run("simgcd,ss-kmeans", hold_out(photos), test=True, assign="kmeans", **TINY)
    files = sorted(photos.glob("test/*/*.png"))
    for result in results:
        expected = matched_accuracy(gcdbench.load_model(result).predict(files), np.arange(18) // 3)
        assert result.test.metrics.standard.all == pytest.approx(100 * expected)
        assert ("classifier" in result.test.placement) == (result.run.method == "simgcd")
    assert len(results) == 3
    assert results[1].test.metrics.pinned.old > 50


def test_a_finished_run_is_tested_without_training_and_gets_its_own_board(cli, photos, monkeypatch):
    [plain] = gcdbench.run("simgcd", hold_out(photos), **TINY)
    monkeypatch.setattr(Trainer, "train", None)
    [tested] = gcdbench.run("simgcd", photos, test=True, **TINY)
    assert tested.model_dump(exclude={"test"}) == plain.model_dump(exclude={"test"})
    text = cli("table --format markdown").out
    assert text.count("### ") == 2
    assert "held-out images placed one by one" in text
    assert "18 held-out images, by the method's own classifier" in text
    rows = {row["scored"]: row["all"] for row in json.loads(cli("table --format json").out)}
    assert rows == {"U": plain.metrics.standard.all, "held-out": tested.test.metrics.standard.all}

    shutil.rmtree(photos / "test" / "a")
    assert gcdbench.run("simgcd", photos, test=True, **TINY)[0].test.images == 15


def test_a_run_without_its_model_is_trained_again(photos):
    gcdbench.run("simgcd", hold_out(photos), save=False, **TINY)
    assert gcdbench.run("simgcd", photos, test=True, **TINY)[0].test.images == 18


def test_what_cannot_be_tested_is_refused_before_any_run(cli, photos):
    def error(options=""):
        return cli(f"run {ON_PHOTOS} --methods kmeans --test {options}").err

    assert "no test/ or val/" in error()
    assert "digits has none" in error("--dataset digits")
    write_image(hold_out(photos) / "test" / "z" / "1.jpg")
    assert "'z' of photos has held-out images, but no training image" in error()
    assert "leave out --no-save" in error("--no-save")
    assert not Path("results").exists()
