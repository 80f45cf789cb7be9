"""Stages, extra knowledge and earlier runs, as a plugin uses them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import gcdbench
from gcdbench.backbones.trunk import Trunk
from gcdbench.plugin import (
    CENTRE,
    CROP_AND_FLIP,
    GcdbenchError,
    Group,
    TrainedMethod,
    Views,
    follow,
    frozen_copy,
    tokenise,
)
from helpers import ON_PHOTOS, ROOT, built, solved, tiny_job

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
SHORT = "--set all.epochs=2"


def plain_sgd(parameters):
    return torch.optim.SGD(parameters)


class Base(TrainedMethod):
    name = "base"

    def build(self):
        self.a, self.b, self.c = (nn.Parameter(torch.zeros(())) for _ in range(3))

    def loss(self, batch):
        return {"a": self.a, "rest": self.b + self.c + 1}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_is_short_and_passes_check(cli, path):
    assert len(path.read_text().splitlines()) <= 70
    outcome = cli("check", path)
    assert (outcome.status, "passed  replayed steps" in outcome.out) == (0, True), outcome.out


def test_groups_have_their_own_rates_optimisers_and_steps():
    class Grouped(Base):
        def stages(self):
            odd_steps = Group("b", 1.0, factor=lambda draw: draw.step if draw.step % 2 else None)
            groups = [Group("a", lr=2.0), odd_steps]
            return [self.stage(optimiser=plain_sgd, groups=groups)]

    [solution] = solved(tiny_job(Grouped, epochs=2, batch_size=20, final_lr_share=0))
    found = [getattr(solution.method, name).item() for name in "abc"]
    assert found == pytest.approx([-3 * (2 + 1), -(1 + 3 + 5), -3 * (0.1 + 0.05)])


def test_a_group_that_names_nothing_is_refused():
    class Misspelt(Base):
        def stages(self):
            return [self.stage(groups=[Group("haed")])]

    with pytest.raises(GcdbenchError, match="group 'haed', only: a, b, c, encoder"):
        solved(tiny_job(Misspelt))


def test_terms_add_up_and_logged_values_are_averaged_by_epoch():
    class Logging(Base):
        def stages(self):
            return [self.stage(before_epoch=lambda epoch: self.log("hook", epoch.number))]

        def loss(self, batch):
            self.log("step", batch.step)
            return super().loss(batch)

        def assign(self):
            self.log("last", torch.tensor(7.0))
            return super().assign()

    [solution] = solved(tiny_job(Logging, epochs=2, batch_size=20))
    assert [e.logged for e in solution.curve] == [{"hook": 0, "step": 1}, {"hook": 1, "step": 4}]
    assert solution.logged == {"last": 7}
    for epoch in solution.curve:
        assert list(epoch.terms) == ["a", "rest"]
        assert sum(epoch.terms.values()) == pytest.approx(epoch.loss, rel=1e-4)


def test_each_view_has_its_augmentation_and_a_teacher_adds_no_trunk_pass(monkeypatch):
    rows, tokens = [], Trunk.tokens
    monkeypatch.setattr(
        Trunk, "tokens", lambda *given: rows.append(len(given[1])) or tokens(*given)
    )

    class Taught(Base):
        def build(self):
            self.teacher = frozen_copy(self.encoder)
            self.before = self.encoder.blocks[0].mlp.fc1.weight.detach().clone()

        def stages(self):
            update = lambda _: follow(self.teacher, self.encoder, 0.75)  # noqa: E731
            return [self.stage(augment=[CROP_AND_FLIP, CENTRE], after_step=update)]

        def loss(self, batch):
            h, centred = self.encoder(batch.views), self.teacher(batch.view(1))
            torch.testing.assert_close(h[60:], centred)
            torch.testing.assert_close(centred, self.encoder(Views.centred(batch.images)))
            assert not torch.allclose(h[:60], centred, atol=1e-3)
            return h.square().mean()

    [solution] = solved(tiny_job(Taught, epochs=1))
    student, teacher = (
        e.blocks[0].mlp.fc1.weight for e in (solution.method.encoder, solution.method.teacher)
    )
    assert not torch.equal(student, solution.method.before)
    torch.testing.assert_close(teacher, 0.75 * solution.method.before + 0.25 * student)
    assert sum(rows) == 60 + 60  # The fresh views, and each image's evaluation view.


def test_names_and_the_text_tower_must_be_declared():
    task = built(tiny_job(Base)).task
    for read in (lambda: task.known_names, task.text_tower):
        with pytest.raises(GcdbenchError, match="must declare"):
            read()


def test_the_text_tower_starts_as_the_frozen_one_and_trains():
    class Reading(Base):
        reads_class_names = uses_text_tower = True

    task = built(tiny_job(Reading)).task
    assert task.known_names == ("class 0", "class 1", "class 2")
    tower, texts = task.text_tower(), ["a dog", "two women waiting at a bench"]
    ours = tower(tokenise(texts)[:, :12])
    torch.testing.assert_close(
        nn.functional.normalize(ours), task._context.text_encoder.encode(texts)
    )
    ours.square().sum().backward()
    assert all(parameter.grad.any() for parameter in tower.parameters())


def plugin(body):
    Path("mine.py").write_text(
        "import torch\nfrom gcdbench.plugin import *\nfrom gcdbench_methods.gcd import Gcd\n"
        f"class Mine(Gcd):\n    name = 'mine'\n{body}"
    )
    return "mine.py"


def test_extra_knowledge_is_shown_and_names_the_run(cli, photos):
    path = plugin("    reads_class_names = uses_text_tower = True")
    shown = cli(f"run --methods {path} {ON_PHOTOS} {SHORT}").out
    assert "reads the names of known classes; uses a text encoder" in shown
    (photos / "a").rename(photos / "aa")
    assert "1 of 1 runs to do" in cli(f"run --methods {path} {ON_PHOTOS} {SHORT} --dry-run").err


MIXING = """
    def tuning(self):
        return Tuning(adapter=lambda width: torch.nn.Softmax(1), tokenwise=True)
"""
STEP = """
    replayable = True
    def loss(self, batch):
        return sum(super().loss(batch).values()) * {}
"""
UNSEEDED = """
    def stages(self):
        turn = lambda image, size, rng: image.rotate(360 * __import__("random").random())
        return [self.stage(augment=Augment(transform=turn))]
"""
BATCHWISE = """
    def embed(self):
        return unit(self.encoder.embed() - self.encoder.embed().mean(0))
"""


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (MIXING, "valid predictions: The adapter is declared tokenwise"),
        (STEP.format("(1 + batch.step)"), "replayed steps: It is declared replayable, but a rep"),
        (STEP.format("self.task.tensor(batch.images).sum()"), "replayed steps: "),
        (STEP.format("batch.labels.max().item()"), "makes the host wait"),
        (STEP.format("self.encoder(batch.epoch.views(batch.images)).mean()"), "`prepare`"),
        (STEP.format("self.encoder.read(batch.views).tokens[-1].sum()"), "declare Tuning(tokens"),
        (STEP.format("len(self.task.known_names)"), "must declare `reads_class_names"),
        (UNSEEDED, "repeatable views: "),
        (BATCHWISE, "saved model: Its saved model gives other features"),
    ],
    ids=range(9),
)
def test_check_catches_an_untrue_declaration(body, verdict):
    from gcdbench.authoring.registry import Registry
    from gcdbench.running.contract import check_method

    method = Registry().find(plugin(f"    def build(self): self.head = mlp(32, 8, 8)\n{body}"))[0]
    failures = (
        f"{v.check}: {v.reason}" for v in check_method(method.load()) if v.outcome == "failed"
    )
    assert any(verdict in failure for failure in failures)


def run_example(**options):
    settings = {"simgcd.epochs": 2, "self-training.epochs": 0} | options.pop("settings", {})
    example = ROOT / "examples" / "self_training.py"
    return gcdbench.run(example, "photos", backbone="random-tiny", settings=settings, **options)


@pytest.mark.parametrize("save", [True, False])
def test_a_method_starts_from_the_weights_of_its_earlier_run(photos, save):
    results = run_example(seeds=[0, 1], save=save)
    assert [r.run.method for r in results] == ["simgcd", "self-training"] * 2
    assert results[0].metrics == results[1].metrics != results[2].metrics == results[3].metrics
    assert results[1].cold_seconds >= results[0].cold_seconds - 0.02
    [row] = json.loads(results.table("json", methods=["self-training"]))
    assert (row["seeds"], row["changed"]) == (2, "epochs=0 simgcd.epochs=2")
    assert any(Path("results").rglob("*.safetensors")) == save


def test_a_saved_start_is_reused_and_a_missing_one_is_trained_again(photos, capsys):
    first = run_example(settings={"self-training.epochs": 1})[1]
    for runs in (1, 2):
        first.run.path(Path("results")).unlink()
        capsys.readouterr()
        assert run_example(settings={"self-training.epochs": 1})[1].curve == first.curve
        assert f"{runs} of 2 runs to do" in capsys.readouterr().err
        next(Path("results").rglob("simgcd*/*.safetensors")).write_text("damaged")


def test_inherited_blocks_are_counted_from_the_end():
    earlier, later = (built(tiny_job("simgcd", trained_blocks=count)) for count in (1, 2))
    earlier.encoder.blocks[0].mlp.fc1.bias.data += 1
    later.inherit(earlier.state_dict())
    torch.testing.assert_close(later.encoder.embed(), earlier.encoder.embed(), atol=2e-3, rtol=0)
    with pytest.raises(GcdbenchError, match=r"no place for encoder\.blocks"):
        earlier.inherit(later.state_dict())


def test_prepare_gives_the_loss_its_arrays_and_views():
    class Prepared(Base):
        def stages(self):
            return [self.stage(prepare=self.prepare)]

        def prepare(self, draw):
            return (
                {"twice": 2 * draw.images, "more": draw.epoch.views(np.arange(3))}
                if draw.step
                else None
            )

        def loss(self, batch):
            assert torch.equal(batch.extra["twice"], 2 * batch.positions[:20])
            self.log("step", batch.step)
            return self.encoder(batch.extra["more"])[batch.real["more"]].sum()

    [solution] = solved(tiny_job(Prepared, epochs=1, batch_size=20))
    assert solution.curve[0].logged == {"step": 1.5}
