from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from gcdbench.authoring.registry import Registry
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.room import Room
from gcdbench.data.dataset import Dataset
from gcdbench.data.splits import make_split
from gcdbench.plugin import Draw, Epoch, unit
from gcdbench.running.companies import companies
from gcdbench.running.contract import CORPUS, PRESET, tiny_dataset
from gcdbench.running.job import Job
from gcdbench.running.memory import Budget
from gcdbench.running.plan import make_plan
from gcdbench.running.problem import Problem
from gcdbench.running.request import Request
from gcdbench.running.solve import solve_together
from gcdbench.runtime.compute import choose_compute
from gcdbench.training.step import host_half
from gcdbench.training.trainer import build

ROOT = Path(__file__).parents[1]
CPU = choose_compute("cpu", "fp32")
ON_PHOTOS = f"--dataset photos --backbone {TINY} --device cpu --precision fp32"


def write_photos(root, names=("a", "b", "c", "d", "e", "f")):
    dataset = tiny_dataset()
    for index, label in enumerate(dataset.labels):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        dataset.items.load(index).save(root / names[label] / f"{index:02}.png")
    return root


def write_image(path, colour="red", size=(16, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, "JPEG")


def labels_only(labels, split_as=None):
    """A data set for tests of splits and scores, whose items do not matter."""
    labels = np.asarray(labels)
    items = np.arange(len(labels), dtype=np.float32)[:, None]
    return Dataset("test", labels, [str(n) for n in range(labels.max() + 1)], items, split_as)


def blobs(seed, count=120, classes=6, width=8, noise=0.6):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % classes
    centres = torch.randn(classes, width, generator=generator)
    return unit(centres[labels] + noise * torch.randn(count, width, generator=generator)), labels


def tiny_problem(protocol="standard", preset=PRESET, compute=CPU):
    return Problem(make_split(tiny_dataset(), protocol), preset, compute)


def tiny_job(name, problem=None, k="true", curve=False, **settings):
    method = Registry().find(name)[0].load() if isinstance(name, str) else name
    return Job(
        problem or tiny_problem(), method, BACKBONES[TINY], settings, CORPUS, k=k, curve=curve
    )


def solved(*jobs, room=None):
    """Side by side where they can be, as in a command."""
    outcomes = {}
    for company in companies(jobs, Budget(10**11, 0, 0, False)):
        outcomes |= solve_together(replace(company, room=room or Room()))
    for outcome in outcomes.values():
        if isinstance(outcome, Exception):
            raise outcome
    return [outcomes[job] for job in jobs]


def built(job):
    method = job.new_method(context := job.new_context())
    if job.stages:
        build(method, context)
    return method


def batch_of(method, images, epoch):
    return host_half(
        Draw(images, epoch.views(images, epoch.stage.views), epoch), method.task._context
    )


def total(loss):
    return sum(loss.values()) if isinstance(loss, dict) else loss


def first_batch(name, protocol="standard", epoch_number=0, **settings):
    """A built method without dropout, and a batch of its last stage, after its hook."""
    method = built(tiny_job(name, tiny_problem(protocol), batch_size=12, **settings))
    for module in method.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    stage, task = method.stages()[-1], method.task
    epoch = Epoch(epoch_number, np.random.default_rng(0), stage, task.labelled_mask.numpy(), None)
    if stage.before_epoch:
        with torch.no_grad():
            stage.before_epoch(epoch)
    return method, batch_of(method, epoch.sample()[0], epoch)


def tiny_store(compute=CPU):
    return tiny_problem(compute=compute).inputs.store(BACKBONES[TINY], 16)


def plan_of(*arguments, on_gpus=False, **options):
    request = Request.of(**dict(zip(("methods", "dataset"), arguments, strict=True)), **options)
    return make_plan(request, CPU, on_gpus)


def assert_same_loss_and_gradients(ours, expected, parameters, tolerance=1e-4):
    parameters, ours = list(parameters), total(ours)
    flat = [
        torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, parameters, materialize_grads=True)]
        )
        for loss in (ours, expected)
    ]
    torch.testing.assert_close(ours, expected.to(ours.dtype), rtol=tolerance, atol=1e-6)
    assert flat[1].norm() > 0
    assert (flat[0] - flat[1]).norm() <= tolerance * flat[1].norm()
