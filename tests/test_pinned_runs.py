"""Regression values: what each built-in method did on the tiny backbone when they were recorded.

They do not say that a method is right, only that it has not changed. A deliberate change raises the
method's `version` or `ENGINE`, and records them again with `python tests/test_pinned_runs.py`.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gcdbench.authoring.registry import Registry
from gcdbench.results.matching import matched_accuracy
from gcdbench.running.contract import PRESET
from gcdbench.runtime.compute import choose_compute
from helpers import CPU, solved, tiny_job, tiny_problem

FILE = Path(__file__).with_name("pinned_runs.json")
# Another processor rounds differently, which can move a loss a little and an image across a border.
# SelEx takes roots of distances near zero, so another matrix library alone moves its loss by 0.7%.
LOSS_TOLERANCE, SELEX_TOLERANCE, LEAST_AGREEMENT = 1e-4, 2e-2, 0.95
SHORT = {"epochs": 3, "batch_size": 20, "lr": 0.01}
RUNS = {
    "kmeans": {},
    "ss-kmeans": {},
    "graph-gcd": {},
    "graph-gcd with K estimated": {"k": "estimate"},
    "graph-tune": {"epochs": 2, "least_steps": 4},
    "gcd": SHORT,
    "gcd under ncd": SHORT | {"protocol": "ncd"},
    "simgcd": SHORT | {"epochs": 12, "teacher_warmup": 6},
    "simgcd under ncd": SHORT | {"epochs": 12, "protocol": "ncd"},
    "simgcd from a bank": SHORT | {"views": 2},
    "simgcd accumulating": SHORT | {"batches_per_step": 2},
    "legogcd": SHORT | {"epochs": 12, "threshold": 0.5},
    "protogcd": SHORT | {"epochs": 12},
    "debgcd": SHORT | {"epochs": 12, "threshold": 0.4, "trained_blocks": 2, "lr": 0.003},
    "cms": SHORT,
    "cms under ncd": SHORT | {"protocol": "ncd"},
    "fsgcd": SHORT | {"pretrain_epochs": 2},
    "vlm-ncd": SHORT | {"lr": 5e-5},
    "selex": SHORT | {"level_interval": 1},
    "hyp-gcd": SHORT,
    "hyp-simgcd": SHORT,
    "sptnet": SHORT | {"phase_steps": 2, "prompt_warmup": 2},
    "textgcd": SHORT | {"warmup_epochs": 0, "aligning_epochs": 1},
    "uno": SHORT | {"protocol": "ncd", "pretrain_epochs": 2, "lr": 1e-4},
    "uno+": SHORT | {"epochs": 8},
}


def outcome(run, compute=CPU):
    settings = dict(RUNS[run])
    preset = replace(PRESET, views=settings.pop("views", None))
    problem = tiny_problem(settings.pop("protocol", "standard"), preset, compute)
    [solution] = solved(tiny_job(run.split()[0], problem, **settings))
    return {"losses": [e.loss for e in solution.curve], "clusters": solution.clusters.tolist()}


@pytest.mark.parametrize("run", RUNS)
def test_losses_and_predictions_have_not_changed(run):
    found, pinned = outcome(run), json.loads(FILE.read_text())[run]
    tolerance = SELEX_TOLERANCE if run == "selex" else LOSS_TOLERANCE
    assert found["losses"] == pytest.approx(pinned["losses"], rel=tolerance)
    clusters = (np.array(each["clusters"]) for each in (found, pinned))
    assert matched_accuracy(*clusters) >= LEAST_AGREEMENT


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
@pytest.mark.parametrize("run", RUNS)
def test_a_gpu_follows_the_same_curves(run, capsys):
    found, pinned = outcome(run, choose_compute("cuda", "fp32")), json.loads(FILE.read_text())[run]
    assert found["losses"] == pytest.approx(pinned["losses"], rel=1e-3)
    assert "without replayed steps" not in capsys.readouterr().err


def test_every_built_in_method_is_pinned():
    assert {run.split()[0] for run in RUNS} == set(Registry().names)


if __name__ == "__main__":
    lines = (f" {json.dumps(run)}: {json.dumps(outcome(run))}" for run in RUNS)
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
