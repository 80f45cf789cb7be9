"""Turning a request into jobs. Whatever can be refused is refused here, before any work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal, cast

from gcdbench.authoring.method import Method
from gcdbench.authoring.registry import BrokenPlugin, Registry, code_of
from gcdbench.backbones.catalogue import find_backbone
from gcdbench.data.catalogue import DIGITS, load_dataset
from gcdbench.data.corpora import Corpus, open_corpus
from gcdbench.data.dataset import Dataset, Images
from gcdbench.data.presets import PRESETS, find_preset
from gcdbench.data.splits import make_split, subsample
from gcdbench.errors import GcdbenchError, describe, unknown
from gcdbench.provenance.released import edits_fingerprint
from gcdbench.running.job import Job
from gcdbench.running.problem import Problem
from gcdbench.running.request import EVERY_METHOD, Request
from gcdbench.runtime.compute import Compute, choose_compute
from gcdbench.runtime.console import notice


@dataclass
class Plan:
    request: Request
    jobs: list[Job] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def fail(self, *messages: str) -> None:
        for message in messages:
            if message not in self.failures:
                notice(message, "red")
                self.failures.append(message)

    @contextmanager
    def containing(self, method: str) -> Iterator[None]:
        """A fault in one plugin's own code must not stop the others."""
        try:
            yield
        except BrokenPlugin as error:
            self.fail(str(error))
        except (GcdbenchError, OSError):
            raise
        except Exception as error:
            self.fail(f"The plugin {method} is broken: {describe(error)}")


def make_plan(request: Request, on_gpus: bool = False) -> Plan:
    """`on_gpus` says that the runs will get a GPU, though this machine may have none."""
    plan = Plan(request)
    if request.preset is not None and request.preset not in PRESETS:
        raise unknown("preset", request.preset, PRESETS)
    compute = choose_compute(request.device, request.precision)
    methods = _load_methods(plan)
    _check_setting_owners(plan, methods)
    backbones = [find_backbone(name) for name in dict.fromkeys(request.backbones)]
    own_corpus = None if request.captions is None else open_corpus(request.captions)
    edits = edits_fingerprint()

    for problem in _problems(request, compute, on_gpus or compute.on_gpu):
        preset = problem.preset
        corpus: Corpus = (
            open_corpus(preset.corpus, preset.caption_limit) if own_corpus is None else own_corpus
        )
        if not problem.has_images and (backbones or request.resolution):
            raise GcdbenchError(
                f"{problem.dataset.name} holds features, so no backbone runs on it."
            )
        for method in methods:
            with plan.containing(method.name), code_of(method).active():
                for backbone in backbones or [find_backbone(method.backbone)]:
                    if not (reason := problem.refusal(method, backbone)):
                        job = Job(problem, method, backbone, {}, corpus, harness_edits=edits)
                        plan.jobs += _variants(job, request)
                    elif request.methods:
                        plan.fail(f"{method.name} cannot run on {problem.dataset.name}: {reason}.")
                    else:
                        notice(f"Leaving out {method.name}: {reason}.")
    return plan


def _load_methods(plan: Plan) -> list[type[Method]]:
    registry, methods = Registry(), []
    for wanted in plan.request.methods or [*registry.names, *registry.broken]:
        with plan.containing(wanted):
            for plugin in registry.find(wanted):
                methods.append(method := plugin.load())
                with code_of(method).active():
                    method.settings_type()
    for message in set(registry.broken.values()) - set(plan.failures):
        notice(message, "yellow")
    return list(dict.fromkeys(methods))


def _check_setting_owners(plan: Plan, methods: list[type[Method]]) -> None:
    names = [method.name for method in methods]
    for entry in plan.request.settings:
        owner, _, key = entry.rpartition(".")
        if owner == EVERY_METHOD:
            fields = {name for method in methods for name in method.settings_type().model_fields}
            if key not in fields:
                raise unknown("setting", key, fields)
        elif owner not in names and not any(owner in failure for failure in plan.failures):
            error = unknown("method", owner, [*names, EVERY_METHOD])
            raise GcdbenchError(f"--set {entry} names no method of this run. {error}")


def _default_preset(dataset: Dataset, on_gpus: bool) -> str:
    """`digits` is for a first try, which has to take minutes on any machine."""
    is_slow = isinstance(dataset.items, Images) and not on_gpus
    return "quick" if is_slow or dataset.name == DIGITS else "paper"


def _problems(request: Request, compute: Compute, on_gpus: bool) -> Iterator[Problem]:
    for name in dict.fromkeys(request.datasets):
        dataset = load_dataset(name, request.data)
        preset = find_preset(request.preset or _default_preset(dataset, on_gpus), dataset)
        if request.views is not None:
            preset = replace(preset, views=request.views or None)
        for protocol in dict.fromkeys(request.protocols):
            split = make_split(
                dataset,
                protocol,
                request.known_classes,
                request.labelled_fraction,
                request.split_seed,
            )
            split = subsample(split, preset)
            least, most = split.num_known + split.only_new, len(split.indices)
            if isinstance(request.k, int) and not least <= request.k <= most:
                raise GcdbenchError(
                    f"--k {request.k} is not possible: {dataset.name} has {split.num_known} known "
                    f"classes and {most:,} images. The closest valid value is "
                    f"{min(max(request.k, least), most)}."
                )
            yield Problem(split, preset, compute)


def _variants(base: Job, request: Request) -> list[Job]:
    """One job for each point of the grid of settings, and each seed."""
    method = base.method_type
    grid = request.grid(method.name, list(method.settings_type().model_fields))
    jobs = [
        replace(
            base,
            asked=dict(zip(grid, values, strict=True)),
            seed=seed,
            k=cast(Literal["true", "estimate"] | int, request.k),
            asked_resolution=request.resolution,
            curve=request.curve,
        )
        for values in product(*grid.values())
        for seed in request.seeds
    ]
    # Asking for these runs the plugin's planning code, so that its faults show now.
    return list(
        {
            repr((job.label, job.lengths, job.cut, job.captions_per_image)): job for job in jobs
        }.values()
    )
