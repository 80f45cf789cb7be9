"""Shared machines, clusters, and GPUs that torch cannot use."""

import os
import random
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest
import torch

import gcdbench
from gcdbench import GcdbenchError
from gcdbench.running import slurm
from gcdbench.running.launch import Parcel
from gcdbench.running.request import Request
from gcdbench.runtime import process
from gcdbench.runtime.compiling import compiled_if_possible
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.process import allowed_cores
from helpers import ON_PHOTOS, plan_of

ON_VECTORS = "run --dataset vectors.npz --methods kmeans"


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """Runs the array's one task on the spot. Returns the file that gets its script."""
    (program := tmp_path / "bin" / "sbatch").parent.mkdir()
    program.write_text(
        f'#!/bin/sh\ncp "$1" script.sh\nSUBMITIT_EXECUTOR=slurm SLURM_JOB_ID=7 {sys.executable} '
        "-m submitit.core._submit results/.slurm >/dev/null 2>&1 &\necho Submitted batch job 7\n"
    )
    program.chmod(stat.S_IRWXU)
    program.with_name("srun").symlink_to(program)
    program.with_name("sacct").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return tmp_path / "script.sh"


def test_slurm_takes_sbatchs_forms_and_the_node_chooses_the_precision(cli, photos, sbatch):
    options = ["partition=long", "time=10:00:00", "setup=module load gcc", "setup=a,b", "requeue"]
    words = "run --dataset photos --backbone random-tiny --methods kmeans"
    outcome = cli(words, *(f"--slurm={option}" for option in options))
    assert outcome.status == 0, outcome.err
    for line in ("--partition=long", "--time=600", "\nmodule load gcc\na,b", "SBATCH --requeue"):
        assert f"{line}\n" in sbatch.read_text()
    assert sbatch.read_text().count("--cpus-per-task=4") == 2
    [result] = gcdbench.load_results()
    assert result.run.precision == choose_compute("cpu").precision


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_login_node_counts_either_precision_as_done(cli, photos, sbatch, precision):
    cli(f"run --methods kmeans {ON_PHOTOS} --precision {precision} --preset paper")
    outcome = cli(f"run --methods kmeans {ON_PHOTOS} --precision auto --slurm gres=gpu:1")
    assert (outcome.status, "kmeans" in outcome.out, sbatch.exists()) == (0, True, False)


def test_a_task_that_asked_for_a_gpu_and_sees_none_fails_at_once(cli, vectors, sbatch):
    outcome = cli(f"{ON_VECTORS} --slurm gpus-per-node=1")
    assert (outcome.status, "No device 'cuda' here: " in outcome.err) == (1, True)
    assert gcdbench.load_results() == []


def test_a_task_can_be_requeued():
    parcel = slurm.SlurmTask(Parcel(Request(), frozenset()), needs_gpu=False)
    assert parcel.checkpoint().function is parcel


@pytest.mark.parametrize(
    ("time", "minutes"),
    {
        90: 90,
        "090": 90,
        "5:30": 6,
        "1:02:00": 62,
        "2-3": 3060,
        "1-0:5": 1445,
        "1-1:1:1": 1502,
    }.items(),
)
def test_sbatchs_times_become_minutes(sbatch, time, minutes):
    assert slurm.executor_parameters({"time": time})["time"] == minutes


@pytest.mark.parametrize("option", ["time=soon", "array=0-3"])
def test_slurm_options_that_cannot_work_are_refused(cli, vectors, sbatch, option):
    assert cli(f"{ON_VECTORS} --slurm {option}").status == 1
    assert not sbatch.exists()


def test_the_ways_to_ask_for_gpus():
    asking = [
        {"gpus": 2},
        {"gpus-per-task": "a100:10"},
        {"gres": "tmp:0,gpu:v100:1"},
        {"gres": "gpu"},
    ]
    not_asking = [{"gpus_per_node": 0}, {"gres": "gpu:0"}, {"partition": "gpu"}]
    assert all(map(slurm.asks_for_gpus, asking))
    assert not any(map(slurm.asks_for_gpus, not_asking))


def test_threads_follow_the_jobs_allowance(vectors, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert allowed_cores() == 1
    assert gcdbench.run("kmeans", vectors, device="cpu")[0].hardware.endswith(", 1 threads")


def pretend_gpu(monkeypatch, count=1, starts=True, capability=(9, 0)):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "sm_120"])


@pytest.mark.parametrize("fault", [{"starts": False}, {"capability": (7, 0)}])
@pytest.mark.parametrize("device", ["auto", "all", "cuda:0"])
def test_a_gpu_that_torch_cannot_use_gets_the_command_that_mends_it(
    cli, vectors, monkeypatch, fault, device
):
    pretend_gpu(monkeypatch, **fault)
    outcome = cli(f"{ON_VECTORS} --device {device}")
    assert (outcome.status, outcome.err.count("pip install torch==")) == (1, 1)
    assert choose_compute("cpu").device.type == "cpu"


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp32"), ((8, 9), "bf16")])
def test_each_gpu_gets_a_precision_that_it_has(monkeypatch, capability, precision):
    pretend_gpu(monkeypatch, capability=capability)
    assert choose_compute().precision == precision


def test_a_users_own_slurm_job_never_falls_to_the_cpu(monkeypatch):
    pretend_gpu(monkeypatch, count=0, starts=False)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    with pytest.raises(GcdbenchError, match="Slurm gave this job a GPU"):
        choose_compute()


def test_without_a_compiler_the_plain_function_runs(monkeypatch, capsys):
    def fail(*arguments):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: fail)
    double = compiled_if_possible(lambda x: 2 * x)
    assert (double(torch.tensor(1)), double(torch.tensor(2))) == (2, 4)
    assert capsys.readouterr().err.count("uncompiled") == 1


def test_digits_are_quick_on_a_gpu_too(photos):
    plan = plan_of("kmeans", ["digits", photos], on_gpus=True)
    assert [job.problem.preset.name for job in plan.jobs] == ["quick", "paper"]


def test_a_call_leaves_the_process_as_it_found_it(photos):
    def state():
        generators = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        flags = (
            torch.utils.deterministic.fill_uninitialized_memory,
            torch.get_deterministic_debug_mode(),
        )
        spins = [os.environ.get(name) for name in ("GOMP_SPINCOUNT", "KMP_BLOCKTIME")]
        return generators, flags, spins, torch.get_num_threads()

    before = state()
    gcdbench.run("simgcd", photos, backbone="random-tiny", settings={"simgcd.epochs": 1})
    assert state() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc and libgomp")
def test_threads_spin_briefly_and_large_blocks_go_back_to_the_system_afterwards(vectors):
    program = (
        "import gcdbench, numpy; gcdbench.run('kmeans', 'vectors.npz')\n"
        "heap = next(line for line in open('/proc/self/maps') if '[heap]' in line)\n"
        "assert numpy.empty(10**8).ctypes.data > int(heap.split()[0].split('-')[1], 16) + 2**32"
    )
    environment = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "GOMP_SPINCOUNT = '1000" in done.stderr
    assert "GOMP_SPINCOUNT = '300000'" not in done.stderr


@pytest.mark.parametrize(
    ("running", "spins"), [(1, "10000"), (2, "1000"), (12, "1000"), (0, "1000")]
)
def test_threads_spin_longer_only_on_an_idle_machine(running, spins, monkeypatch, tmp_path):
    monkeypatch.setattr(process, "_LOAD", tmp_path / "load")
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    if running:
        (tmp_path / "load").write_text(f"0.10 0.20 0.30 {running}/129 6934\n")
    with process.borrowed_process():
        assert os.environ["GOMP_SPINCOUNT"] == spins
