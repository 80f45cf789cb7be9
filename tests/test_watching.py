"""What a user sees of a run while it trains."""

from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gcdbench
from gcdbench.runtime import console
from gcdbench.training import loggers
from helpers import ON_PHOTOS

RUN = f"run {ON_PHOTOS} --set all.epochs=3 --methods"


def test_the_progress_line_and_the_result_hold_the_terms(cli, photos, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LOG_LINES", 0)
    lines = cli(f"{RUN} gcd").err.splitlines()
    [result] = gcdbench.load_results()
    first = result.curve[0]
    terms = f"info_nce {first.terms['info_nce']:.3g}, sup_con {first.terms['sup_con']:.3g}"
    assert f"gcd epochs=3 (seed 0), 3 epochs: 1/3 loss {first.loss:.3g}, {terms}" in lines


def test_tensorboard_gets_each_epoch_and_the_score(cli, photos):
    assert cli(f"{RUN} simgcd --log tensorboard").status == 0
    [result] = gcdbench.load_results()
    events = EventAccumulator(str(result.run.local_files(Path("results")) / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("loss")] == [
        (e.epoch, e.loss) for e in result.curve
    ]
    assert {"loss/distillation", "final/ALL"} <= set(events.Tags()["scalars"])


def test_wandb_gets_a_run_for_each_of_a_company(cli, photos, monkeypatch, tmp_path):
    import wandb

    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    outcome = cli(f"{RUN} gcd,simgcd --views 0 --log wandb")
    wandb.teardown()
    assert (outcome.status, "goes on without" in outcome.err) == (0, False)
    logs = [path.read_bytes() for path in sorted(Path("results").rglob("run-*.wandb"))]
    assert [(b"loss/sup_con" in log, b"loss/entropy" in log) for log in logs] == [
        (True, False),
        (True, True),
    ]
    assert cli("check --results results").status == 0


def test_a_logger_that_is_missing_is_refused_and_one_that_fails_is_dropped(
    cli, photos, monkeypatch
):
    assert "Did you mean 'wandb'" in cli(f"{RUN} gcd --log wnadb").err
    monkeypatch.setitem(loggers._OPENERS, "no_such_library", None)
    assert "pip install no_such_library" in cli(f"{RUN} gcd --log no_such_library").err
    monkeypatch.setitem(loggers._OPENERS, "tensorboard", None)
    outcome = cli(f"{RUN} gcd --log tensorboard")
    assert (outcome.status, outcome.err.count("goes on without --log")) == (0, 1)
