"""One steady-state `paper` epoch with evaluation, beside plain fp32 PyTorch.

python benchmarks/epochs.py --dataset cub50
"""

import argparse

import numpy as np

import gcdbench
from companies import company_of
from gcdbench.backbones.catalogue import BACKBONES
from gcdbench.data.presets import PRESETS
from gcdbench.running.problem import Problem
from gcdbench.running.solve import solve_together
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.process import borrowed_process
from plain import PlainRun
from timing import empty_cache, print_ratio, timed

THREE = ("gcd", "simgcd", "cms")
FOUR = ("simgcd", "legogcd", "protogcd", "hyp-simgcd")
ONE_EPOCH = {"gcd": {"assign": "kmeans"}, "fsgcd": {"pretrain": False}}
EIGHT = [("simgcd", {"entropy_weight": weight}) for weight in np.linspace(0.5, 4, 8).tolist()]


def part_of(split, images):
    """A random part, with at least two labelled images."""
    lots = np.random.default_rng(0).random(len(split.indices))
    lots[np.flatnonzero(split.labelled_mask)[[0, -1]]] = -1
    return split.keep(lots.argsort().argsort() < images)


def solve(problem, runs):
    """One epoch of each (method, settings), side by side."""
    asked = [(name, {"epochs": 1, **ONE_EPOCH.get(name, {}), **more}) for name, more in runs]
    for _, outcome in solve_together(company_of(problem, BACKBONES["dino"], asked)):
        if isinstance(outcome, Exception):
            raise outcome


@borrowed_process()
def our_seconds(split, fewshot, compute):
    """By the name of the work. An untimed run first loads the weights and caches the evaluation
    view, as the first epoch of a long run would. On a GPU it also compiles."""
    problem, few = (Problem(each, PRESETS["paper"], compute) for each in (split, fewshot))
    solve(problem, [("simgcd", {"epochs": int(compute.on_gpu)})])
    work = {name: [(name, {})] for name in ("gcd", "simgcd")}
    work |= {"three": [(name, {}) for name in THREE], "eight": EIGHT}
    work["four"] = [(name, {}) for name in FOUR]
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
    print(f"{', '.join(FOUR)}: {ours['four'] / ours['simgcd']:.2f}x the time of SimGCD alone")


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
        baseline = plain_seconds(split, fewshot, options.device, options.workers)
        print_ratios(baseline, our_seconds(split, fewshot, compute))


if __name__ == "__main__":
    main()
