"""One run on several processes gives what one process gives with as many batches for each step."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest
import torch

import gcdbench
from helpers import ON_PHOTOS

SETTINGS = {"all.epochs": 3, "all.batch_size": 12, "all.lr": 0.01}
OPTIONS = {"backbone": "random-tiny", "precision": "fp32", "views": 0}
PLUGIN = """
import math, os, torch
from gcdbench.training.checkpoint import Checkpoint
from gcdbench_methods.simgcd import SimGcd

if torch.distributed.is_initialized():
    Checkpoint.__init__.__defaults__ = (math.inf,)

class Mortal(SimGcd):
    name = "mortal"

    def loss(self, batch):
        if (batch.epoch.number, batch.step % 5) == (2, 1) and os.environ.get("DIE"):
            os.kill(os.getpid(), 9)
        return super().loss(batch)

class Remembering(SimGcd):
    name = "remembering"

    def loss(self, batch):
        self.register_buffer("last", batch.positions.square().sum())
        return super().loss(batch)
"""


def in_one_process(methods, device="cpu"):
    settings = SETTINGS | {"all.batches_per_step": 2}
    options = OPTIONS | {"device": device, "results": "alone"}
    return gcdbench.run(methods, "photos", settings=settings, **options)


def on_two(methods, **options):
    return gcdbench.run(
        methods, "photos", settings=SETTINGS, devices_per_run=2, **OPTIONS | options
    )


def assert_same(results, expected):
    assert [result.run for result in results] == [result.run for result in expected]
    for ours, theirs in zip(results, expected, strict=True):
        losses = [epoch.loss for epoch in theirs.curve]
        assert [epoch.loss for epoch in ours.curve] == pytest.approx(losses, rel=1e-4)
        assert ours.metrics.standard.all == pytest.approx(theirs.metrics.standard.all, abs=2.3)


def plugin(name):
    start, *classes = PLUGIN.split("\nclass ")
    Path("mine.py").write_text(start + "\nclass " + next(c for c in classes if name in c))
    return "mine.py"


def test_two_devices_give_what_one_gives_with_two_batches_a_step(device, photos):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    pair, methods = "cpu,cpu" if device == "cpu" else "cuda:0,cuda:1", "simgcd,cms"
    assert_same(on_two(methods, device=pair), in_one_process(methods, device))


def test_a_rank_that_dies_is_named_and_the_run_then_resumes(photos, monkeypatch, capfd):
    path = plugin("mortal")
    monkeypatch.setenv("DIE", "1")
    with pytest.raises(gcdbench.RunsFailed, match="rank 1 on cpu died with status -9"):
        on_two(path, device="cpu,cpu")
    monkeypatch.delenv("DIE")
    resumed = on_two(path, device="cpu,cpu")
    assert "resuming from its checkpoint" in capfd.readouterr().err
    assert_same(resumed, in_one_process(path))


def test_a_loss_with_state_is_refused_where_it_would_differ(photos):
    with pytest.raises(gcdbench.RunsFailed, match="keeps state from batch to batch"):
        on_two(plugin("remembering"), device="cpu,cpu")


def test_two_slurm_nodes_give_it_too(photos, tmp_path, monkeypatch):
    """A stand-in for sbatch starts each node's task on this machine."""
    job = os.getpid()  # It chooses the port at which they meet.
    (program := tmp_path / "bin" / "sbatch").parent.mkdir()
    program.write_text(
        f'#!/bin/sh\ncp "$1" script.sh\nexport SUBMITIT_EXECUTOR=slurm SLURM_JOB_ID={job}\n'
        "export SLURM_NTASKS=2 SLURM_JOB_NUM_NODES=2 SLURM_JOB_NODELIST=localhost,localhost\n"
        "for n in 0 1; do SLURM_PROCID=$n SLURM_NODEID=$n SLURM_LOCALID=0 "
        f"{sys.executable} -m submitit.core._submit results/.slurm >/dev/null 2>&1 & done\n"
        f"echo Submitted batch job {job}\n"
    )
    program.chmod(stat.S_IRWXU)
    program.with_name("srun").symlink_to(program)
    program.with_name("sacct").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert_same(on_two("fsgcd", slurm={"nodes": 2}), in_one_process("fsgcd"))
    assert "--ntasks-per-node=1\n" in Path("script.sh").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--device cpu", "needs a multiple of 2 devices"),
        ("--device cpu,cpu --set simgcd.batches_per_step=3", "which 2 devices cannot share"),
    ],
)
def test_devices_that_cannot_share_a_run_are_refused(cli, photos, options, cause):
    assert cause in cli(f"run {ON_PHOTOS} --methods simgcd --devices-per-run 2 {options}").err
