from dataclasses import replace

import numpy as np
import pytest
import torch

from gcdbench.backbones.trunk import Trunk
from gcdbench.data.presets import PRESETS
from gcdbench.plugin import Epoch, GcdbenchError, samplers
from gcdbench.results.metrics import accuracy
from gcdbench.running.contract import PRESET
from gcdbench_methods.simgcd import SimGcd
from helpers import solved, tiny_job, tiny_problem

LABELLED = np.arange(1000) < 100


def test_the_balanced_sampler_draws_half_labelled_whole_batches():
    batches = samplers.balanced(LABELLED, 128, np.random.default_rng(0))
    assert [len(batch) for batch in batches] == [128] * 7
    assert LABELLED[np.concatenate(batches)].mean() == pytest.approx(0.5, abs=0.05)
    assert [
        len(batch) for batch in samplers.balanced(LABELLED, 5000, np.random.default_rng(0))
    ] == [1000]


def test_the_labelled_sampler_keeps_its_last_batch():
    batches = samplers.labelled_only(LABELLED, 32, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(100))


def test_two_views_from_a_bank_differ_and_fresh_views_never_repeat():
    stage = tiny_job("simgcd").stages[0]
    banked, fresh = (
        Epoch(0, np.random.default_rng(0), stage, LABELLED, bank).views(count=2)
        for bank in (3, None)
    )
    assert set(banked.numbers) == {0, 1, 2}
    assert (banked.numbers[:1000] != banked.numbers[1000:]).all()
    assert len(set(fresh.numbers)) == 2000


@pytest.mark.parametrize("views", [None, 2])
def test_a_run_gives_the_same_result_alone_and_in_company(views):
    def jobs(problem):
        runs = [
            ("gcd", {}),
            ("simgcd", {}),
            ("simgcd", {"lr": 0.02}),
            ("cms", {}),
            ("selex", {}),
            ("fsgcd", {}),
        ]
        return [
            tiny_job(name, problem, epochs=2, batch_size=24, **settings) for name, settings in runs
        ]

    preset = replace(PRESET, views=views)
    together = solved(*jobs(tiny_problem(preset=preset)))
    for job, shared in zip(jobs(tiny_problem(preset=preset)), together, strict=True):
        [alone] = solved(job)
        assert alone.curve == shared.curve
        assert torch.equal(alone.assignment.features, shared.assignment.features)
        assert np.array_equal(alone.clusters, shared.clusters)


def test_runs_in_company_pass_each_view_through_the_trunk_once(monkeypatch):
    passes, trunk = [], Trunk.tokens
    monkeypatch.setattr(Trunk, "tokens", lambda *arguments: passes.append(1) or trunk(*arguments))
    problem = tiny_problem()
    solved(*(tiny_job("simgcd", problem, epochs=2, batch_size=20, lr=lr) for lr in (0.1, 0.2, 0.3)))
    assert len(passes) == 2 * 3 + 1  # Two epochs of three steps, and the evaluation view.


def test_scoring_each_epoch_changes_nothing_and_ends_at_the_result():
    jobs = [tiny_job("cms", curve=curve, epochs=4, batch_size=20) for curve in (False, True)]
    plain, watched = (solved(job)[0] for job in jobs)
    assert np.array_equal(plain.clusters, watched.clusters)
    assert [epoch.loss for epoch in plain.curve] == [epoch.loss for epoch in watched.curve]
    assert watched.curve[0].accuracy != watched.curve[-1].accuracy
    assert watched.curve[-1].accuracy == accuracy(plain.clusters, jobs[0].problem.split)


def test_a_shortened_stage_passes_through_the_whole_schedule(monkeypatch):
    seen, loss = [], SimGcd.loss
    monkeypatch.setattr(
        SimGcd, "loss", lambda self, batch: seen.append(batch.epoch.number) or loss(self, batch)
    )
    solved(tiny_job("simgcd", tiny_problem(preset=replace(PRESET, least_steps=4))))
    solved(tiny_job("simgcd", epochs=2))
    assert seen == [0, 50, 100, 150, 0, 1]


def test_the_quick_rule():
    quick = PRESETS["quick"]
    assert quick.epochs(200, steps_per_epoch=16, banked=True) == 40
    assert quick.epochs(200, steps_per_epoch=65, banked=False) == 3
    assert quick.epochs(50, steps_per_epoch=1, banked=True) == 50
    assert PRESETS["fast"].epochs(200, steps_per_epoch=16, banked=True) == 200


def test_accumulated_batches_make_one_averaged_step(monkeypatch):
    monkeypatch.setattr(SimGcd, "loss", lambda self, batch: self.projector[0].bias.sum())
    [solution] = solved(tiny_job("simgcd", epochs=1, batch_size=15, batches_per_step=4))
    torch.testing.assert_close(solution.method.projector[0].bias.data, torch.full((2048,), -0.1))


def test_training_lowers_the_loss():
    [solution] = solved(tiny_job("simgcd", epochs=15, batch_size=20))
    assert solution.curve[-1].loss < solution.curve[0].loss - 0.3


@pytest.mark.parametrize("name", ["gcd", "cms", "simgcd"])
def test_a_loss_that_diverges_fails_the_run(name):
    with pytest.raises(GcdbenchError, match="no score is posted"):
        solved(tiny_job(name, lr=1e30, batch_size=10))


def test_the_task_order_depends_on_content_alone():
    problem = tiny_problem()
    in_task_order = problem.split.targets[problem.order]
    assert (np.diff(problem.dataset.keys[problem.order].astype(float)) > 0).all()
    assert np.mean(in_task_order[1:] == in_task_order[:-1]) < 0.3
