"""The GPU path beside plain PyTorch, on random weights and generated photos. It downloads nothing.

python benchmarks/gpu.py                 # ViT-B/16 at 224 px
python benchmarks/gpu.py --device cpu    # The same steps at a toy size, to try them
python benchmarks/gpu.py --host-only     # Only the host's share of a step, on any machine
"""

import argparse
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import gcdbench
from blobs import half_labelled
from companies import company_of
from gcdbench.backbones.catalogue import BACKBONES, TINY, Backbone
from gcdbench.backbones.encoder import cut_of, load_tokens
from gcdbench.backbones.room import Room
from gcdbench.backbones.views import CROP_AND_FLIP, Alike
from gcdbench.data.presets import PRESETS
from gcdbench.errors import GcdbenchError
from gcdbench.plugin import TrainedMethod, kmeans, semi_supervised_kmeans, ward
from gcdbench.running.problem import Problem
from gcdbench.running.solve import Attendance, solve, solve_together
from gcdbench.runtime.clock import Clock
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.process import borrowed_process
from plain import PlainRun
from timing import empty_cache

THREE, ROWS, HOST_CORES = ("gcd", "simgcd", "cms"), 256, 4


@dataclass(frozen=True)
class Size:
    model: str
    resolution: int
    photos: int
    classes: int
    points: int
    banked_epochs: int


FULL = Size("vit_base_patch16_224.dino", 224, 2048, 200, 50_000, 20)
TOY = Size("vit_tiny_patch16_224", 32, 256, 16, 1000, 3)


def write_photos(folder, size):
    """Of CUB's size, with about as much detail for the decoder."""
    rng = np.random.default_rng(0)
    for number in range(size.photos):
        (parent := folder / str(number % size.classes)).mkdir(parents=True, exist_ok=True)
        texture = Image.fromarray(rng.integers(256, size=(75, 100, 3), dtype=np.uint8))
        texture.resize((500, 375)).save(parent / f"{number}.jpg", quality=90)
    return folder


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def fastest(work, repeats=3, clock=now):
    seconds = []
    for _ in range(repeats):
        began = clock()
        work()
        seconds.append(clock() - began)
    return min(seconds)


def step_seconds(company, clock=now):
    """Of the last epoch's mean step, which includes recording it. An epoch's hook is left out."""
    [job] = company.jobs
    context, [length] = job.new_context(), job.lengths
    context.store.furnish(company.room)
    steps, marks = length.steps // length.epochs, []
    with job.problem.compute.active():
        for _, epoch, step in solve(job, context, Attendance(), Clock()):
            if epoch == length.epochs - 1 and step in (0, steps):
                marks.append(clock())
                if step:
                    return (marks[1] - marks[0]) / steps
    raise AssertionError


def epoch_seconds(company):
    """Of the last epoch, with each run's hook. Only FSGCD is scored after each."""
    ends = []
    attendances = {job: Attendance(watch=lambda _: ends.append(now())) for job in company.jobs}
    for _, outcome in solve_together(company, attendances):
        if isinstance(outcome, Exception):
            raise outcome
    return ends[-1] - ends[-1 - len(company.jobs)]


def show(work, seconds, target, against="", baseline=None):
    def rounded(value):
        return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"

    beside = f"{against}: {rounded(baseline)}" if baseline else ""
    ratio = f"{baseline / seconds:.2f}x" if baseline else ""
    print(f"| {work} | {rounded(seconds)} | {beside} | {ratio} | {target} |", flush=True)


class OnlyLoads(TrainedMethod):
    """As a replayed step does before its launch."""

    name = "only-loads"

    def build(self):
        self.cut = cut_of(self.encoder)

    def loss(self, batch):
        load_tokens(self.encoder, batch.views, self.cut)


def host_share(split):
    """The trainer runs on tokens so small that a step is all bookkeeping. A fresh step adds the
    drawing of its crops, at 224 px from a full pixel store."""
    problem = Problem(split, PRESETS["fast"], choose_compute("cpu", "fp32"))
    company = company_of(problem, BACKBONES[TINY], [(OnlyLoads, {"epochs": 8})])
    company = replace(company, room=Room(bank_bytes=10**8))
    banked = min(step_seconds(company, time.thread_time) for _ in range(3))
    store = problem.inputs.store(BACKBONES[TINY], 224)
    store.furnish(Room(pixel_bytes=10**8))
    views = Alike(np.arange(ROWS) // 2, np.arange(ROWS), CROP_AND_FLIP, False)
    store.loader.load(views)
    crops = fastest(lambda: store.loader.prepare(views), 20, time.thread_time)
    show("The host's share of a fresh step", banked + crops, "5 ms")
    show("The host's share of a banked step", banked, "0.2 ms")


def training(split, fewshot, compute, size):
    backbone = Backbone("random", size.model, "", pretrained=False, resolution=size.resolution)
    exact, banked = (Problem(split, PRESETS[name], compute) for name in ("paper", "fast"))

    def ours(problem, *names, epochs=3, **settings):
        return company_of(problem, backbone, [(n, {"epochs": epochs} | settings) for n in names])

    def plain(name, on=split):
        return PlainRun(name, on, str(compute.device), HOST_CORES * compute.on_gpu, backbone)

    trunk = exact.inputs.store(backbone, size.resolution).trunk
    pixels = torch.randn(ROWS, 3, size.resolution, size.resolution, device=compute.device)
    cut = trunk.shape.cut(trunk.shape.depth - 1)
    alone = fastest(lambda: trunk.tokens(pixels, cut, compute.dtype), 5)
    steps = {name: step_seconds(ours(exact, name)) for name in THREE}
    for name, seconds in steps.items():
        show(f"An exact step of {name}", seconds, "0.8x", "the frozen trunk alone", alone)
    official, work = plain("simgcd"), "An exact step of simgcd"
    official.train()
    show(work, steps["simgcd"], "10x", "plain fp32", official.train())
    if compute.on_gpu:
        show(work, steps["simgcd"], "", "plain fp16", official.train(fp16=True))
    three = sum(plain(name).seconds_for_epoch() for name in THREE)
    show("An epoch of all three", epoch_seconds(ours(exact, *THREE)), "15x", "plain", three)
    exact.inputs.release()
    for name in THREE:
        seconds = step_seconds(ours(banked, name, epochs=size.banked_epochs))
        show(f"A banked step of {name}", seconds, "1.5 ms")
    banked.inputs.release()
    few = Problem(fewshot, PRESETS["paper"], compute)
    seconds = epoch_seconds(ours(few, "fsgcd", epochs=2, pretrain=False))
    show("An epoch of fsgcd", seconds, "8x", "plain", plain("fsgcd", fewshot).seconds_for_epoch())


def clustering(compute, size):
    features, labels = (each.to(compute.device) for each in half_labelled(size.points))
    for name, work in {
        "k-means": lambda: kmeans(features, 100),
        "ss-kmeans": lambda: semi_supervised_kmeans(features, labels, 100),
        "Ward": lambda: ward(features).cut(100),
    }.items():
        show(f"{name} on {size.points:,} x 768", fastest(work, 1 + compute.on_gpu), "2 s")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--host-only", action="store_true")
    options = parser.parse_args()
    try:
        compute = choose_compute("cpu" if options.host_only else options.device)
    except GcdbenchError as error:
        parser.exit(1, f"{error}\n")
    size = FULL if compute.on_gpu or options.host_only else TOY
    if hasattr(os, "sched_setaffinity"):  # What a cluster job usually has.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:HOST_CORES])
    name = torch.cuda.get_device_name(compute.device) if compute.on_gpu else "A CPU"
    print(f"{name}, {compute.precision}, torch {torch.__version__}\n")
    print("| Work | gcdbench | Against | Speed | Target on an H100 |\n|---|--:|---|--:|--:|")
    with empty_cache() as scratch, borrowed_process():
        photos = write_photos(Path(scratch, "photos"), size)
        split, fewshot = (gcdbench.split(photos, protocol=p) for p in ("standard", "fewshot"))
        host_share(split)
        if not options.host_only:
            training(split, fewshot, replace(compute, replay="on"), size)
            clustering(compute, size)


if __name__ == "__main__":
    main()
