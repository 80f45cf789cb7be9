"""The methods of a request, and a job for each point of their grids of settings."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise, product

from gcdbench.authoring.method import Method, TrainedMethod
from gcdbench.authoring.registry import EVERY_METHOD, BrokenPlugin, Registry, code_of
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.running.job import Job
from gcdbench.running.request import Request
from gcdbench.runtime.console import notice

Starts = dict[type[Method], type[Method]]


class Methods:
    """Those asked for, those of `--assign`, and those that any of them starts from."""

    def __init__(
        self,
        request: Request,
        containing: Callable[[str], AbstractContextManager[None]],
        failures: Sequence[str],
    ) -> None:
        self._registry, self._containing = Registry(), containing
        self.asked = self._load(request.methods or [*self._registry.names, *self._registry.broken])
        self.assigning = self._load(request.assign)
        if trained := [m.name for m in self.assigning if issubclass(m, TrainedMethod)]:
            raise GcdbenchError(f"--assign takes methods that do not train, unlike {trained[0]}.")
        self.starts: Starts = {}
        for method in list(self.asked):
            self.asked.remove(method)
            with containing(method.name):
                self.starts |= find_starts(method, self._registry)
                self.asked.append(method)
        for message in set(self._registry.broken.values()) - set(failures):
            notice(message, "yellow")
        self._check_setting_owners(request, failures)

    def _load(self, names: Sequence[str]) -> list[type[Method]]:
        methods = []
        for wanted in names:
            with self._containing(wanted):
                for plugin in self._registry.find(wanted):
                    methods.append(_loaded(plugin.load()))
        return list(dict.fromkeys(methods))

    def _check_setting_owners(self, request: Request, failures: Sequence[str]) -> None:
        methods = [*self.asked, *self.assigning, *self.starts.values()]
        names = {method.name for method in methods}
        for entry in request.settings:
            owner, _, key = entry.rpartition(".")
            if owner == EVERY_METHOD:
                fields = {
                    name for method in methods for name in method.settings_type().model_fields
                }
                if key not in fields:
                    raise unknown("setting", key, fields)
            elif owner not in names and not any(owner in failure for failure in failures):
                error = unknown("method", owner, [*names, EVERY_METHOD])
                raise GcdbenchError(f"--set {entry} names no method of this run. {error}")


def find_starts(method: type[Method], registry: Registry) -> Starts:
    """What it starts from, what that starts from, and so on."""
    chain = [_loaded(method)]
    while name := getattr(chain[-1], "starts_from", None):
        if (file := code_of(chain[-1]).file) and name not in registry.names:
            registry.find(file)  # The two may share a file.
        if name not in registry.names:
            reason = unknown("method", name, registry.names)
            raise BrokenPlugin(f"{method.name} cannot find what it starts from. {reason}")
        if name in [each.name for each in chain]:
            raise BrokenPlugin(f"{name} starts from itself.")
        chain.append(_loaded(registry.find(name)[0].load()))
    return dict(pairwise(chain))


def _loaded(method: type[Method]) -> type[Method]:
    with code_of(method).active():
        method.settings_type()
    return method


class Variants:
    """Makes each job once, however many others start from it."""

    def __init__(self, request: Request, starts: Starts) -> None:
        self._request, self._starts = request, starts
        self._made: dict[Hashable, Job] = {}

    def refusal(self, job: Job) -> str | None:
        granted_k = replace(job, k=self._request.k).granted_k
        with job.code.active():
            reason = job.problem.refusal(job.method_type, job.backbone, granted_k)
        start = self._starts.get(job.method_type)
        return reason or (self.refusal(replace(job, method_type=start)) if start else None)

    def of(self, base: Job) -> list[Job]:
        request = self._request
        base = replace(base, k=request.k, asked_resolution=request.resolution, curve=request.curve)
        by_seed = [self.at_seed(replace(base, seed=seed)) for seed in request.seeds]
        return [job for seeds in zip(*by_seed, strict=True) for job in seeds]

    def at_seed(self, base: Job) -> list[Job]:
        method, starts = base.method_type, [base.start]
        if method in self._starts:
            starts = [*self.at_seed(replace(base, method_type=self._starts[method]))]
            if not all(start and start.stages for start in starts):
                raise GcdbenchError(f"{method.name} starts from a run that trains nothing.")
        grid = self._request.grid(method.name, list(method.settings_type().model_fields))
        with base.code.active():
            return [
                self._planned(
                    replace(base, asked=dict(zip(grid, values, strict=True)), start=start)
                )
                for start in starts
                for values in product(*grid.values())
            ]

    def _planned(self, job: Job) -> Job:
        if (ranks := self._request.devices_per_run) > 1 and job.stages:
            is_plain = all(stage.batches_per_step == 1 for stage in job.stages)
            if is_plain and "batches_per_step" not in job.asked:
                job = replace(job, asked={**job.asked, "batches_per_step": ranks})
            if odd := [s.batches_per_step for s in job.stages if s.batches_per_step % ranks]:
                raise GcdbenchError(
                    f"{job.name} has batches_per_step={odd[0]}, which {ranks} devices cannot share."
                )
        # Asking for these runs the plugin's planning code, so that its faults show now.
        plan = repr((job.label, job.lengths, job.cut, job.captions_per_image))
        return self._made.setdefault((job.problem, job.backbone, plan), job)
