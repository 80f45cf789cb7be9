"""Replayed steps against plain ones. A GPU replays CUDA graphs, and a CPU a list of operations."""

import math
from dataclasses import replace

import pytest
import torch

from gcdbench.authoring.registry import Registry
from gcdbench.backbones.room import Room
from gcdbench.running.companies import Company
from gcdbench.running.contract import PRESET
from gcdbench.running.solve import Attendance, solve_together
from gcdbench.runtime.compute import choose_compute
from gcdbench.training.checkpoint import Checkpoint
from gcdbench_methods.simgcd import SimGcd
from helpers import solved, tiny_job, tiny_problem

SHORT = {"epochs": 2, "batch_size": 12, "lr": 1e-3}
METHODS = [plugin.load() for name in Registry().names for plugin in Registry().find(name)]
REPLAYABLE = [m.name for m in METHODS if vars(m).get("replayable") and not m.starts_from]


def problem_on(device, replay, precision="fp32", views=None):
    compute = replace(choose_compute(device, precision), replay=replay)
    return tiny_problem(preset=replace(PRESET, views=views), compute=compute)


def losses(method, problem, **settings):
    [solution] = solved(tiny_job(method, problem, **SHORT | settings))
    return [epoch.loss for epoch in solution.curve]


@pytest.mark.parametrize("name", REPLAYABLE)
def test_replayed_steps_give_the_plain_curve(device, name, capsys):
    # Padding gives FSGCD's dropout other draws.
    tolerance = 2e-2 if name == "fsgcd" else 1e-3
    plain = losses(name, problem_on(device, "off"))
    assert losses(name, problem_on(device, "on")) == pytest.approx(plain, rel=tolerance)
    assert "without replayed steps" not in capsys.readouterr().err


@pytest.mark.parametrize("settings", [{}, {"batches_per_step": 2}, {"teacher_warmup": 2}], ids=str)
def test_a_loss_runs_once_an_epoch_after_the_first_checks(device, settings):
    class Counted(SimGcd):
        replayable = True

        def loss(self, batch):
            epochs.append(batch.epoch.number)
            return super().loss(batch)

    epochs = []
    settings = settings | {"lr": 0.02, "epochs": 3}
    replayed = losses(Counted, problem_on(device, "on", "bf16", views=2), **settings)
    assert (epochs.count(1), epochs.count(2)) == (1, 1)
    plain = losses("simgcd", problem_on(device, "off", "bf16", views=2), **settings)
    assert replayed == pytest.approx(plain, rel=5e-3)


@pytest.mark.parametrize(
    "factor", [lambda batch: 1 + batch.step, lambda batch: 2 + batch.labels.max().item()]
)
def test_an_untrue_claim_falls_back_to_plain_steps(device, factor, capsys):
    class Untrue(SimGcd):
        replayable = True

        def loss(self, batch):
            return factor(batch) * sum(super().loss(batch).values())

    plain = losses(Untrue, problem_on(device, "off"))
    assert losses(Untrue, problem_on(device, "on")) == pytest.approx(plain, rel=1e-4)
    assert capsys.readouterr().err.count("goes on without replayed steps") == 1


def test_a_wait_that_begins_in_a_later_epoch_falls_back_too(device, capsys):
    class Late(SimGcd):
        replayable = True

        def loss(self, batch):
            loss = sum(super().loss(batch).values()) * (1 + torch.rand((), device=device) / 100)
            return loss * (loss.item() > 0) if batch.epoch.number else loss

    plain = losses(Late, problem_on(device, "off"), epochs=3)
    assert losses(Late, problem_on(device, "on"), epochs=3) == pytest.approx(plain, rel=1e-4)
    assert capsys.readouterr().err.count("goes on without replayed steps") == 1


def test_a_buffer_changes_once_a_step_however_often_it_is_checked(device):
    class Counting(SimGcd):
        replayable = True

        def build(self):
            super().build()
            self.register_buffer("steps", torch.zeros(()))

        def loss(self, batch):
            self.steps += 1
            return super().loss(batch)

    [solution] = solved(tiny_job(Counting, problem_on(device, "on"), **SHORT))
    assert solution.method.steps == 10


@pytest.mark.parametrize("views", [None, 2])
def test_runs_side_by_side_give_what_each_gives_alone(device, views):
    names, problem = ["gcd", "simgcd", "cms"], problem_on(device, "on", views=views)
    company = Company([tiny_job(name, problem, **SHORT) for name in names], Room(bank_bytes=10**6))
    together = {job.name: [e.loss for e in s.curve] for job, s in solve_together(company)}
    for name in names:
        alone = losses(name, problem_on(device, "off", views=views))
        assert together[name] == pytest.approx(alone, rel=1e-4)


def test_a_replayed_run_resumes_from_its_checkpoint(device, tmp_path, capsys):
    def train(watch=None):
        job = tiny_job("simgcd", problem_on(device, "on"), **SHORT | {"epochs": 3, "lr": 0.02})
        attendance = Attendance(Checkpoint(lambda: tmp_path / "state", math.inf), watch)
        [(_, solution)] = solve_together(Company([job], Room()), {job: attendance})
        return [epoch.loss for epoch in solution.curve]

    def interrupt(curve):
        if len(curve) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(interrupt)
    whole = losses("simgcd", problem_on(device, "off"), epochs=3, lr=0.02)
    assert train() == pytest.approx(whole, rel=1e-4)
    assert "resuming" in capsys.readouterr().err
