"""Runs that differ only in what is read after training."""

import shutil
from pathlib import Path

import pytest

import gcdbench
from gcdbench.training.trainer import Trainer

GRIDS = {
    "gcd": {"assign": ["sskmeans", "kmeans"]},
    "hyp-gcd": {"assign": ["sskmeans", "kmeans"]},
    "cms": {"inference_shift": [True, False], "assign": ["sskmeans"]},
    "textgcd": {"vote": ["image", "text"]},
    "vlm-ncd": {"use_text": [False, True], "finetune": [True], "top_k": [2]},
}
PLUGIN = """
from gcdbench.plugin import TrainedMethod, TrainingSettings

class MineSettings(TrainingSettings):
    top_k: int = 1

class Base(TrainedMethod):
    after_training = ("top_k",)
    settings: MineSettings

class Mine(Base):
    name = "mine"
    {declaration}

    def captions_per_image(self):
        return 4

    def loss(self, batch):
        {reading}
        return self.encoder(batch.views).mean()

    def assign(self):
        return self.cluster(self.embed(), anchored=False)
"""


def write_plugin(names=None, reading=""):
    declaration = f"after_training = {names}" if names else ""
    Path("mine.py").write_text(PLUGIN.format(declaration=declaration, reading=reading))


@pytest.fixture
def trainings(monkeypatch, photos):
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("\n".join(f"thing {name[0]}{n}" for n in range(9)))
    write_plugin(["top_k"])
    seen, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *given: seen.append(given[1]) or train(*given))
    return seen


def run(method, settings, **options):
    settings = {"epochs": 1, "batch_size": 30} | settings
    options = {"backbone": "random-tiny", "precision": "fp32", "captions": "a.txt"} | options
    settings = {f"all.{key}": value for key, value in settings.items()}
    return gcdbench.run(method, "photos", settings=settings, **options)


@pytest.mark.parametrize("method", GRIDS)
def test_a_grid_trains_once_and_gives_each_runs_own_result(trainings, method):
    _, twin = run(method, GRIDS[method], preset="paper", save=False)
    assert len(trainings) == 1
    last = {key: values[-1] for key, values in GRIDS[method].items()}
    [alone] = run(method, last, preset="paper", results="apart")
    assert (twin.run, twin.metrics, twin.curve) == (alone.run, alone.metrics, alone.curve)


def test_a_later_command_takes_the_saved_model_and_counts_its_time(trainings, capsys):
    [first] = run("vlm-ncd", {"finetune": True})
    changed = {"finetune": True, "top_k": 1}
    [twin] = run("vlm-ncd", changed, captions="b.txt")
    assert (len(trainings), "another run's" in capsys.readouterr().err) == (1, True)
    assert twin.cold_seconds > first.cost.training_seconds > 0
    [alone] = run("vlm-ncd", changed, captions="b.txt", results="apart")
    assert twin.metrics == alone.metrics != first.metrics
    assert gcdbench.load_model(twin).embed("photos").shape[0] == 60


@pytest.mark.parametrize(
    ("settings", "options"),
    [({"lr": 0.2}, {}), ({}, {"seeds": 1}), ({}, {"split_seed": 1}), ({}, {"curve": True})],
)
def test_any_other_difference_trains_again(trainings, settings, options):
    run("mine.py", {})
    run("mine.py", {"top_k": 2} | settings, **options)
    assert len(trainings) == 2


def test_one_command_trains_once_for_each_rate_and_seed(trainings):
    assert len(run("mine.py", {"top_k": [1, 2], "lr": [0.1, 0.2]}, seeds=[0, 1], save=False)) == 8
    assert len(trainings) == 4


@pytest.mark.parametrize(
    "harm", [lambda file: file.write_text("x"), lambda f: shutil.rmtree(f.parent)]
)
def test_without_a_sound_model_it_trains(trainings, harm):
    [first] = run("mine.py", {})
    harm(first.run.local_files(Path("results")) / "model.safetensors")
    run("mine.py", {"top_k": 2})
    assert len(trainings) == 2


def test_a_subclass_does_not_inherit_the_claim(trainings):
    write_plugin()
    run("mine.py", {"top_k": [1, 2]})
    assert len(trainings) == 2


@pytest.mark.parametrize(
    ("names", "reading", "message"),
    [
        (["top_k"], "self.settings.top_k", "training reads top_k"),
        (["captions"], "self.task.captions(4)", "training reads captions"),
        (["topk"], "", "top_k"),
    ],
)
def test_check_finds_a_false_claim(cli, names, reading, message):
    write_plugin(names, reading)
    outcome = cli("check mine.py")
    assert (outcome.status, message in " ".join(outcome.out.split())) == (1, True)
