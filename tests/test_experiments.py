"""Experiment files, and repeating a run from its result."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import gcdbench
from gcdbench.api import _request
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.network import load_model
from gcdbench.results.store import file_of
from gcdbench.running.request import Request
from helpers import CPU, ROOT, write_image

EVERY_OPTION = """
dataset = ["digits", "cub"]
methods = "gcd, simgcd"
protocol = "fewshot"
preset = "fast"
seeds = [1, 2]
backbone = "dinov2"
k = 12
captions = "coco"
retriever = "clip"
assign = ["kmeans"]
data = "/data"
results = "/out"
known-classes = ["3", "5"]
labelled_fraction = 0.3
split-seed = 4
resolution = 112
views = 8
precision = "fp32"
device = "cpu"
devices-per-run = 2
memory = 8
curve = true
test = true
save = false
log = "tensorboard"
dry-run = true

[settings]
gcd.lr = [0.1, 0.2]
"all.epochs" = 3

[settings.simgcd]
joint_training = false

[slurm]
partition = "gpu"
"""


def test_a_file_takes_every_option():
    Path("all.toml").write_bytes(EVERY_OPTION.replace("\n", "\r\n").encode("utf-8-sig"))
    request = _request("all.toml")
    assert [name for name, value in request if value == getattr(Request(), name)] == []
    assert request.settings == {
        "gcd.lr": [0.1, 0.2],
        "all.epochs": [3],
        "simgcd.joint_training": [False],
    }
    assert (request.methods, request.known_classes) == (["gcd", "simgcd"], "3,5")


def test_flags_override_it_even_with_their_defaults_and_its_paths_start_from_its_folder(
    cli, vectors
):
    (folder := Path("paper")).mkdir()
    vectors.rename(folder / vectors.name)
    (folder / "x.toml").write_text(
        'dataset = "vectors.npz"\nmethods = "ss-kmeans"\nseeds = [1, 2]\nresults = "out"\n'
        "k = true\nsave = false\n[settings]\nss-kmeans.starts = [2, 3]\nss-kmeans.max_k = 9\n"
    )
    assert cli("run --config paper/x.toml --seeds 0 --set all.starts=4 --save").status == 0
    [result] = gcdbench.load_results("paper/out")
    assert (result.run.seed, result.changed) == (0, {"starts": 4, "max_k": 9})
    assert gcdbench.load_model(result)
    assert len(gcdbench.run(config="paper/x.toml")) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed = 1", "Unknown key 'seed'. Did you mean 'seeds'?"),
        ("[settings]\nss-kmeans.start = 1", "Did you mean 'starts'?"),
        ("[settings]\nall.starts = 1\nseeds = [1]", "move seeds above"),
        ("split-seed = 1\nsplit_seed = 2", "twice"),
        ("seeds = [-1]", "x.toml: --seeds"),
        ("settings = 1", "settings are a table"),
        ("methods = kmeans", "is not a TOML file"),
    ],
)
def test_a_fault_in_the_file_is_named(cli, vectors, text, cause):
    Path("x.toml").write_text(text)
    outcome = cli("run --config x.toml --dataset vectors.npz --methods ss-kmeans")
    assert (outcome.status, cause in " ".join(outcome.err.split())) == (1, True)


def alone(result):
    """The result file, without the folder that remembers where its files were."""
    return shutil.copy(file_of(result), "result.json")


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (
            "simgcd",
            {"settings": {"all.epochs": 2, "all.lr": 0.02}, "seeds": 3, "views": 0, "curve": True},
        ),
        (
            "ss-kmeans",
            {"protocol": "validation", "known_classes": "b,c,e", "split_seed": 2, "k": 5},
        ),
        ("sptnet", {"settings": {"simgcd.epochs": 2, "sptnet.epochs": 1}, "views": 3}),
        (
            "simgcd",
            {"settings": {"simgcd.epochs": 1, "ss-kmeans.starts": 2}, "assign": "ss-kmeans"},
        ),
        ("vlm-ncd", {"captions": "wordnet", "resolution": 8, "precision": "fp32"}),
    ],
)
def test_a_run_is_repeated_from_its_result_alone(photos, method, options):
    stored = gcdbench.run(method, photos, backbone=TINY, **options)[-1]
    outcome = gcdbench.rerun(alone(stored), data=photos, results="again")
    assert (outcome.differences, outcome.has_same_scores) == ([], True)
    assert (outcome.repeated.run, outcome.repeated.curve) == (stored.run, stored.curve)
    assert outcome.repeated.changed == stored.changed
    assert len(gcdbench.load_model(outcome.repeated).predict(photos)) == 60


def test_it_really_runs_and_leaves_the_stored_result_as_it_is(cli, vectors):
    [stored] = gcdbench.run("kmeans", vectors, save=False)
    path = file_of(stored)
    assert "scores are the same" in cli("rerun", path).out
    assert gcdbench.load_model(path)
    path.write_text(text := path.read_text().replace('"all": 100.0', '"all": 50.0'))
    assert "scores have changed" in cli("rerun", path).out
    assert path.read_text() == text


def test_it_says_when_code_weights_or_data_differ(cli, photos):
    save_file(load_model(BACKBONES[TINY], 16, CPU).state_dict(), "mine.safetensors")
    cli("new mine")
    options = {"backbone": f"{TINY}:mine.safetensors", "settings": {"all.epochs": 1}}
    path = file_of(gcdbench.run("mine.py", photos, **options)[0])
    assert "as they were" in cli("rerun", path).out

    Path("mine.py").write_text(Path("mine.py").read_text().replace("0.65", "0.6"))
    save_file({k: 2 * v for k, v in load_file("mine.safetensors").items()}, "mine.safetensors")
    write_image(photos / "a" / "more.jpg")
    text = cli("rerun", path).out
    assert all(f"the {what}" in text for what in ("code of mine", "weights of", "data differs"))
    assert len(gcdbench.load_results()) == 2

    shutil.copy(path, "result.json")
    assert "with --data PATH" in cli("rerun result.json").err
    assert "with --method FILE" in cli("rerun result.json --data photos").err
    assert "with --backbone FILE" in cli("rerun result.json --data photos --method mine.py").err


def test_another_programs_result_is_refused(cli):
    path = next((ROOT / "tests" / "stored_results").rglob("their_method-*.json"))
    assert "cannot be rerun" in cli("rerun", path).err
