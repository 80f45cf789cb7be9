"""Saved models, `predict`, `export` and `--assign`."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import gcdbench
from gcdbench import GcdbenchError
from gcdbench.results.samples import Sample
from helpers import ON_PHOTOS, ROOT
from test_plugins import write_plugin

RESULTS = Path("results")
STORED = ROOT / "tests" / "stored_run"


def run(method, **options):
    settings = {"all.epochs": 6, "all.batch_size": 20, "all.lr": 0.01} if method != "kmeans" else {}
    options = {"backbone": "random-tiny", "precision": "fp32", "settings": settings} | options
    return gcdbench.run(method, "photos", **options)


def rows_of(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8"))))


def test_a_new_process_gets_the_runs_own_features(photos):
    [result] = run("gcd")
    split, path = gcdbench.split(photos), result.run.path(RESULTS)
    files = [split.dataset.items.paths[index] for index in split.unlabelled]
    shutil.rmtree("cache")
    program = (
        f"import gcdbench, numpy; numpy.save('f', gcdbench.load_model('{path}').embed({files}))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    sampled = np.load("f.npy")[np.random.RandomState(0).permutation(45)]
    np.testing.assert_allclose(sampled, Sample.load(path.with_suffix("")).features, atol=1e-3)


@pytest.mark.parametrize("method", ["simgcd", "kmeans"])
def test_predict_repeats_the_run_and_the_export_adds_up_to_its_score(cli, photos, method):
    [result] = run(method)
    path = result.run.path(RESULTS)
    assert cli("export", path, "-o", "out.csv").status == 0
    exported = rows_of("out.csv")
    assert list(exported[0]) == ["index", "file", "label", "cluster", "matched", "right"]
    assert 100 * np.mean([int(row["right"]) for row in exported]) == result.metrics.standard.all
    assert all(row["file"].startswith(f"{row['label']}/") for row in exported)
    placed = {
        row["file"]: row for row in csv.DictReader(io.StringIO(cli("predict", path, photos).out))
    }
    agreement = np.mean([placed[row["file"]]["cluster"] == row["cluster"] for row in exported])
    assert agreement >= (1 if method == "simgcd" else 0.9)
    assert {(row["group"], row["kind"]) for row in placed.values() if row["cluster"] == "2"} == {
        ("c", "known")
    }


def test_images_may_be_files_pictures_or_arrays(photos):
    model, files = gcdbench.load_model(run("kmeans")[0]), sorted((photos / "a").iterdir())
    expected, pictures = model.embed(photos / "a"), list(map(Image.open, files))
    for given in (files, pictures, np.stack(pictures)):
        np.testing.assert_array_equal(model.embed(given), expected)
    for one in (files[0], pictures[0], np.asarray(pictures[0])):
        np.testing.assert_array_equal(model.embed(one), expected[:1])
    for faulty in ([], np.zeros((2, 16, 16, 3)), "nowhere.png"):
        with pytest.raises(GcdbenchError):
            model.predict(faulty)


def test_a_run_on_features_places_features(vectors):
    model = gcdbench.load_model(gcdbench.run("ss-kmeans", vectors)[0])
    assert model.predict(np.load(vectors)["features"][:60:20]).tolist() == [0, 1, 2]
    with pytest.raises(GcdbenchError, match="rows of 16 numbers"):
        model.predict(np.zeros((2, 3)))


def test_assign_clusters_trained_features_without_training_again(cli, photos, capsys):
    run("gcd", seeds=[0, 1])
    capsys.readouterr()
    later = run("gcd", seeds=[0, 1], assign="ss-kmeans,graph-gcd")
    assert "4 of 6 runs to do" in capsys.readouterr().err
    together = run("gcd", seeds=[0, 1], assign="ss-kmeans,graph-gcd", results="other", save=False)
    assert [(r.run, r.metrics) for r in later] == [(r.run, r.metrics) for r in together]
    by_name = {(r.run.method, r.run.seed): r for r in later}
    assert by_name["gcd", 1].metrics == by_name["gcd + ss-kmeans", 1].metrics  # GCD's own ending.
    [row] = json.loads(cli("table --format json --methods", "gcd + graph-gcd").out)
    assert (row["seeds"], row["steps"]) == (2, 18)
    trained, regrouped = (gcdbench.load_model(by_name[n, 0]) for n in ("gcd", "gcd + graph-gcd"))
    np.testing.assert_array_equal(trained.embed(photos), regrouped.embed(photos))
    assert len(regrouped.predict(photos)) == 60


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("gcd --assign cms", "do not train, unlike cms"),
        ("kmeans --assign graph-gcd", "none of these"),
    ],
)
def test_assign_needs_a_trained_run_and_a_frozen_method(cli, photos, options, cause):
    assert cause in cli(f"run {ON_PHOTOS} --methods {options}").err


def test_exported_features_are_a_data_set_even_after_the_photos_moved(cli, photos):
    path = run("cms")[0].run.path(RESULTS)
    photos.rename("moved")
    assert "--data PATH" in cli(f"export {path} -o f.npz").err
    assert cli(f"export {path} -o f.npz --data moved").status == 0
    np.testing.assert_array_equal(np.load("f.npz")["index"], np.arange(60))
    np.testing.assert_allclose(
        np.load("f.npz")["features"], gcdbench.load_model(path).embed("moved"), atol=1e-6
    )
    assert cli("run --dataset f.npz --methods kmeans").status == 0
    Path("moved/a/00.png").unlink()
    assert "not have the images and labels" in cli(f"export {path} -o f.csv --data moved").err


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def from_the_future(path):
    with safe_open(path, "np") as file:
        stated = {k: v.replace('"format":1', '"format":2') for k, v in file.metadata().items()}
    save_file(load_file(path), path, stated)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "There is no model"),
        (flip_a_bit, "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "is damaged"),
        (from_the_future, "newer gcdbench"),
        (lambda path: shutil.copy(next(STORED.rglob("*.safetensors")), path), "another run"),
    ],
)
def test_a_missing_or_damaged_model_is_named_and_its_result_still_prints(
    cli, photos, damage, cause
):
    path = run("kmeans")[0].run.path(RESULTS)
    damage(path.with_suffix("") / "model.safetensors")
    outcome = cli("predict", path, photos)
    assert (outcome.status, cause in outcome.err) == (1, True)
    assert ("kmeans" in cli("table").out, cli(f"export {path} -o out.csv").status) == (True, 0)


def test_a_model_outlives_the_cache_and_stays_out_of_git(cli, photos):
    [result] = run("kmeans")
    cli("cache --clear tokens features captions digests checkpoints downloads")
    assert len(gcdbench.load_model(result).predict(photos)) == 60
    subprocess.run("git init -q && git add results", shell=True, check=True)
    assert (
        subprocess.check_output(["git", "ls-files"], text=True) == f"{result.run.path(RESULTS)}\n"
    )


def test_edited_code_never_serves_a_model_unasked(cli, photos):
    path = gcdbench.run(write_plugin(Path("mine.py")), photos, backbone="random-tiny")[0].run.path(
        RESULTS
    )
    before = cli("predict", path, photos).out
    shutil.copy("mine.py", "earlier.py")
    write_plugin(Path("mine.py"), body="return self.cluster(-self.embed())")
    assert "has changed since this run" in cli("predict", path, photos).err
    assert cli("predict", path, photos, "--method", "earlier.py").out == before


def test_a_stored_model_gives_the_features_and_clusters_that_it_gave(photos):
    model = gcdbench.load_model(next(STORED.glob("*/*.json")), method=STORED / "stored_plugin.py")
    expected = json.loads((STORED / "expected.txt").read_text())
    np.testing.assert_allclose(model.embed(photos)[::30, :4], expected["features"], atol=1e-3)
    assert np.mean(model.predict(photos) == expected["clusters"]) >= 0.95
