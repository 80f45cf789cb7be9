"""Kills, full disks and concurrent runs."""

import errno
import math
import multiprocessing
import os
import random
import time
from pathlib import Path

import pytest

import gcdbench
from gcdbench.backbones import token_store
from gcdbench.backbones.room import Room
from gcdbench.running.companies import Company
from gcdbench.running.solve import Attendance, solve_together
from gcdbench.training.checkpoint import Checkpoint
from gcdbench_methods.simgcd import SimGcd
from helpers import ON_PHOTOS, tiny_job

KILLS = 20
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["gcdbench.running.conduct", "sklearn.cluster", "sklearn.metrics", "pytest"]
)


def work(photos, folder, die_at_write=None):
    """Fills caches, trains with a checkpoint after each epoch, and writes three results."""
    os.environ["GCDBENCH_CACHE"] = str(folder / "cache")
    token_store.PIECE_ROWS = 16
    Checkpoint.__init__.__defaults__ = (math.inf,)
    writes, fsync = [], os.fsync

    def counted(descriptor):
        writes.append(descriptor)
        if len(writes) == die_at_write:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), 9)
        fsync(descriptor)

    os.fsync = counted
    steps, loss = [], SimGcd.loss
    SimGcd.loss = lambda self, batch: steps.append(1) or loss(self, batch)
    settings = {"simgcd.epochs": 3, "simgcd.batch_size": 30, "ss-kmeans.starts": 3}
    options = {"backbone": "random-tiny", "views": 2, "device": "cpu", "precision": "fp32"}
    gcdbench.run(
        "simgcd,ss-kmeans,kmeans", photos, results=folder / "results", settings=settings, **options
    )
    (folder / "writes").write_text(str(len(writes)))
    (folder / "steps").write_text(str(len(steps)))


def start(*arguments):
    process = _processes.Process(target=work, args=arguments)
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join()
        assert process.exitcode == 0


def outcome(folder):
    results = folder / "results"
    assert gcdbench.results.store.misplaced_results(results) == []
    return [
        (r.run, r.metrics, r.curve, (r.run.local_files(results) / "predictions.csv").read_text())
        for r in gcdbench.load_results(results)
    ]


def test_a_run_killed_at_any_moment_finishes_correctly_when_repeated(photos, tmp_path):
    finish(start(photos, tmp_path / "warm-up"))
    began = time.monotonic()
    finish(start(photos, whole := tmp_path / "whole"))
    seconds, writes = time.monotonic() - began, int((whole / "writes").read_text())
    rng, expected = random.Random(0), outcome(whole)
    assert len(expected) == 3
    steps_after_checkpoint, killed_by_timer = set(), 0
    for number in range(KILLS):
        folder = tmp_path / str(number)
        if number % 2:  # In the middle of a write, which a timer would seldom hit.
            victim = start(
                photos, folder, writes - 2 - (number // 2) * (writes - 3) // (KILLS // 2)
            )
        else:
            victim = start(photos, folder)
            time.sleep(rng.uniform(0, seconds))
            victim.kill()
        victim.join()
        assert victim.exitcode in ((-9,) if number % 2 else (-9, 0))
        killed_by_timer += victim.exitcode and not number % 2
        had_checkpoint = any((folder / "cache" / "checkpoints").glob("[!.]*"))
        finish(start(photos, folder))
        if had_checkpoint:
            steps_after_checkpoint.add(int((folder / "steps").read_text()))
        assert outcome(folder) == expected
        assert not list((folder / "cache" / "checkpoints").glob("[!.]*"))
    assert killed_by_timer
    assert (whole / "steps").read_text() == "6"
    assert 0 < max(steps_after_checkpoint) < 6


def test_two_runs_at_once_share_a_cache_and_a_results_folder(photos, tmp_path):
    finish(start(photos, tmp_path / "alone"))
    finish(start(photos, tmp_path / "shared"), start(photos, tmp_path / "shared"))
    assert outcome(tmp_path / "shared") == outcome(tmp_path / "alone")


def test_a_full_disk_loses_no_result_and_the_command_then_carries_on(cli, photos, tmp_path):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    command = f"run {ON_PHOTOS} --methods kmeans,simgcd --set simgcd.epochs=2"
    cli(f"run {ON_PHOTOS} --methods kmeans")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", full)
        failed = cli(command)
    assert failed.status == 1
    assert "No space left on device" in failed.err
    assert "kmeans" in failed.out
    assert not list(Path().rglob("*partial"))
    assert "1 of 2 runs to do" in cli(command).err
    assert len(outcome(tmp_path)) == 2


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9999])
def test_a_checkpoint_with_a_changed_bit_is_never_resumed(tmp_path, share, capsys):
    path, job = tmp_path / "state", tiny_job("simgcd", epochs=2)

    def train():
        attendance = Attendance(Checkpoint(lambda: path, math.inf))
        [(_, solution)] = solve_together(Company([job], Room()), {job: attendance})
        return solution.assignment.features

    clean, content = train(), bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 64
    path.write_bytes(content)
    assert train().equal(clean)
    assert "starts afresh" in capsys.readouterr().err
    assert train().equal(clean)
    assert "resuming" in capsys.readouterr().err
