"""One steady-state `paper` epoch with evaluation, beside plain fp32 PyTorch.

python benchmarks/epochs.py --dataset cub50
python benchmarks/epochs.py --dataset cub --images 5888 --device cuda --precision bf16 --workers 16
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

import gcdbench
from gcdbench.authoring.registry import Registry
from gcdbench.backbones.catalogue import BACKBONES
from gcdbench.data.corpora import open_corpus
from gcdbench.data.presets import PRESETS
from gcdbench.running.job import Job
from gcdbench.running.problem import Problem
from gcdbench.running.solve import solve_together
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.process import borrowed_process
from gcdbench.training.checkpoint import Checkpoint
from plain import PlainRun
from timing import empty_cache, print_ratio, timed

THREE = ("gcd", "simgcd", "cms")
ONE_EPOCH = {"gcd": {"assign": "kmeans"}, "fsgcd": {"pretrain": False}}
EIGHT = [("simgcd", {"entropy_weight": weight}) for weight in np.linspace(0.5, 4, 8).tolist()]


def part_of(split, images):
    """A random part, with at least two labelled images."""
    lots = np.random.default_rng(0).random(len(split.indices))
    lots[np.flatnonzero(split.labelled_mask)[[0, -1]]] = -1
    return split.keep(lots.argsort().argsort() < images)


def solve(problem, runs):
    """One epoch of each (method, settings), side by side."""
    registry, jobs = Registry(), []
    for name, settings in runs:
        asked = {"epochs": 1, **ONE_EPOCH.get(name, {}), **settings}
        method = registry.find(name)[0].load()
        jobs.append(Job(problem, method, BACKBONES["dino"], asked, open_corpus("wordnet")))
    losses = []
    for _, outcome in solve_together(jobs, lambda _: Checkpoint(None)):
        if isinstance(outcome, Exception):
            raise outcome
        losses += [epoch.loss for epoch in outcome.curve]
    return losses


@borrowed_process()
def our_seconds(split, fewshot, compute):
    """By the name of the work. An untimed run first loads the weights and caches the evaluation
    view, as the first epoch of a long run would. On a GPU it also compiles."""
    problem, few = (Problem(each, PRESETS["paper"], compute) for each in (split, fewshot))
    solve(problem, [("simgcd", {"epochs": int(compute.on_gpu)})])
    work = {name: [(name, {})] for name in ("gcd", "simgcd")}
    work |= {"three": [(name, {}) for name in THREE], "eight": EIGHT}
    seconds = {name: timed(solve, problem, runs)[0] for name, runs in work.items()}
    return seconds | {"fsgcd": timed(solve, few, [("fsgcd", {})])[0]}


def plain_seconds(split, fewshot, device, workers):
    seconds = {}
    for name in (*THREE, "fsgcd"):
        run = PlainRun(name, fewshot if name == "fsgcd" else split, device, workers)
        if device != "cpu":
            run.seconds_for_epoch()
        seconds[name] = run.seconds_for_epoch()
    return seconds


def print_ratios(baseline, ours):
    for name in ("gcd", "simgcd", "fsgcd"):
        print_ratio(f"One epoch of {name}", baseline[name], ours[name])
    print_ratio("GCD, SimGCD and CMS", sum(baseline[name] for name in THREE), ours["three"])
    print_ratio("Eight settings of SimGCD", 8 * baseline["simgcd"], ours["eight"])


def check_against_cpu(split, compute):
    """The first step's loss of each method must match the CPU's fp32 one."""
    small = Problem(part_of(split, 128), PRESETS["paper"], compute)
    runs = [(name, {}) for name in THREE]
    reference = solve(replace(small, compute=choose_compute("cpu", "fp32")), runs)
    ours = solve(small, runs)
    print(f"Losses on {compute.device}: {ours}; on the CPU: {reference}")
    torch.testing.assert_close(ours, reference, rtol=0.02, atol=0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--dataset", default="cub50")
    parser.add_argument("--data")
    parser.add_argument(
        "--images", type=int, default=128, help="a multiple of 128; FSGCD takes half"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--workers", type=int, default=0, help="of the baseline's data loader")
    options = parser.parse_args()
    whole, few = (
        gcdbench.split(options.dataset, data=options.data, protocol=p)
        for p in ("standard", "fewshot")
    )
    split, fewshot = part_of(whole, options.images), part_of(few, options.images // 2)
    compute = choose_compute(options.device, options.precision)
    with empty_cache():
        if compute.on_gpu:
            check_against_cpu(whole, compute)
        baseline = plain_seconds(split, fewshot, options.device, options.workers)
        print_ratios(baseline, our_seconds(split, fewshot, compute))


if __name__ == "__main__":
    main()
