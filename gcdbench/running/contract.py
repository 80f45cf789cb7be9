"""The contract that every method must keep, checked offline on tiny generated images."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gcdbench.authoring.method import Method
from gcdbench.authoring.registry import Registry
from gcdbench.authoring.stage import augments
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.room import Room
from gcdbench.data.corpora import Corpus
from gcdbench.data.dataset import ArrayImages, Dataset
from gcdbench.data.presets import Preset
from gcdbench.data.splits import Split, make_split
from gcdbench.errors import GcdbenchError, describe, unknown
from gcdbench.running.companies import Company
from gcdbench.running.job import CAPTIONS, Job
from gcdbench.running.model import Model
from gcdbench.running.origin import Origin
from gcdbench.running.problem import Problem
from gcdbench.running.record import record
from gcdbench.running.request import Request
from gcdbench.running.solve import Attendance, Heritage, Solution, solve, solve_together
from gcdbench.running.variants import Variants, find_starts
from gcdbench.runtime.clock import Clock
from gcdbench.runtime.compiling import agree
from gcdbench.runtime.compute import Compute, choose_compute
from gcdbench.runtime.console import silenced
from gcdbench.training.checkpoint import Checkpoint
from gcdbench.training.saved_model import SavedModel
from gcdbench_splits import protocols

CLASSES, IMAGES_PER_CLASS, SIDE = 6, 10, 16
PRESET = Preset("check", least_steps=3, banked_epoch_share=0)
CORPUS = Corpus("generated", lambda: (f"a photo of thing {number}" for number in range(40)))
CPU = choose_compute("cpu", "fp32")


class NotApplicable(Exception):
    pass


@dataclass(frozen=True)
class Verdict:
    check: str
    outcome: str  # passed, skipped or failed
    reason: str = ""


def tiny_dataset() -> Dataset:
    """Noisy patterns that overlap enough for any change in a method to show in its clusters."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(CLASSES), IMAGES_PER_CLASS)
    patterns = rng.uniform(60, 200, (CLASSES, 2, 2, 3)).repeat(SIDE // 2, 1).repeat(SIDE // 2, 2)
    noise = rng.normal(0, 12, (len(labels), 1, 1, 3)) + rng.normal(
        0, 25, (len(labels), SIDE, SIDE, 3)
    )
    pixels = (patterns[labels] + noise).clip(0, 255).astype(np.uint8)
    return Dataset("tiny", labels, [f"class {n}" for n in range(CLASSES)], ArrayImages(pixels))


def check_method(method: type[Method]) -> Iterator[Verdict]:
    with tempfile.TemporaryDirectory() as folder:
        contract = _Contract(method, Path(folder))
        checks: dict[str, Callable[[], object]] = {
            "valid predictions": lambda: contract.reference,
            "determinism": contract.determinism,
            "independence from hidden labels": contract.independence,
            "resume": contract.resume,
            "repeatable views": contract.repeatable_views,
            "replayed steps": contract.replayed_steps,
            "settings for after training": contract.after_training,
            "saved model": contract.saved_model,
            "few labels": contract.few_labels,
            "estimated K": lambda: contract.solve(contract.split, k="estimate"),
            **{f"{name} protocol": partial(contract.protocol, name) for name in protocols()},
        }
        for number, (name, check) in enumerate(checks.items()):
            try:
                with silenced():  # The losses of these toy runs would bury the verdicts.
                    check()
                yield Verdict(name, "passed")
            except NotApplicable as reason:
                yield Verdict(name, "skipped" if number else "failed", str(reason))
            except Exception as error:
                yield Verdict(name, "failed", describe(error))
            if "reference" not in vars(contract):  # The other checks would only repeat its fault.
                return


class _Killed(BaseException):
    """Passes through the runner, as a real kill would."""


class _KilledAfterSaving(Checkpoint):
    def save_if_due(self, *state: Any) -> None:
        super().save_if_due(*state)
        raise _Killed


def _attendance(job: Job, checkpoint: Checkpoint | None = None) -> Attendance:
    attendance = Attendance(checkpoint or Checkpoint(None), embeds=True)
    if job.start:
        attendance.heritage = partial(Heritage.of, _solve(job.start))
    return attendance


def _solve(job: Job, checkpoint: Checkpoint | None = None) -> Solution:
    [(_, outcome)] = solve_together(Company([job], Room()), {job: _attendance(job, checkpoint)})
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class _Contract:
    def __init__(self, method: type[Method], folder: Path) -> None:
        self.method, self.folder = method, folder

    def job(
        self, split: Split, compute: Compute = CPU, settings: Any = None, **options: Any
    ) -> Job:
        request = Request.of(settings=settings, **options)
        variants = Variants(request, find_starts(self.method, Registry()))
        job = Job(Problem(split, PRESET, compute), self.method, BACKBONES[TINY], {}, CORPUS)
        if reason := variants.refusal(job):
            raise NotApplicable(reason)
        return variants.of(job)[0]

    def solve(self, split: Split, checkpoint: Checkpoint | None = None, **options: Any) -> Solution:
        return _solve(self.job(split, **options), checkpoint)

    @cached_property
    def split(self) -> Split:
        """That of the first protocol that the method accepts."""
        for name in protocols():
            with suppress(NotApplicable):
                return self.job(make_split(tiny_dataset(), name)).problem.split
        raise NotApplicable("it refuses every protocol")

    @cached_property
    def reference(self) -> Solution:
        solution = self.solve(self.split)
        if (used := len(np.unique(solution.clusters))) > max(CLASSES, solution.assignment.k or 0):
            raise GcdbenchError(f"It used {used} clusters where K is {CLASSES}.")
        return solution

    def protocol(self, name: str) -> None:
        if name != self.split.protocol:
            self.solve(make_split(tiny_dataset(), name))

    def determinism(self) -> None:
        self._expect_same(self.solve(self.split), "The same seed gave another result.")

    def independence(self) -> None:
        split, hidden = self.split, ~self.split.labelled_mask
        original, labels = split.targets.copy(), split.dataset.labels.copy()
        # In place, so that a method which finds its way to the answers finds only shuffled ones.
        split.targets[hidden] = np.random.default_rng(0).permutation(original[hidden])
        split.dataset.labels[split.indices] = split.targets
        try:
            self._expect_same(self.solve(split), "Shuffling the hidden labels changed the result.")
        finally:
            split.targets[:], split.dataset.labels[:] = original, labels

    def resume(self) -> None:
        if not self.reference.curve:
            raise NotApplicable("it does not train")
        for _ in range(len(self.reference.curve) + 1):  # Killed after every epoch.
            try:
                resumed = self.solve(
                    self.split, _KilledAfterSaving(lambda: self.folder / "checkpoint", math.inf)
                )
            except _Killed:
                continue
            return self._expect_same(
                resumed,
                "A resumed run differs. Keep what outlives an epoch in a registered buffer.",
            )
        raise GcdbenchError("Its state could not be saved and loaded as a checkpoint.")

    def repeatable_views(self) -> None:
        job = self.job(self.split)
        with job.in_its_code():
            kinds = [augment for stage in job.stages for augment in augments(stage)]
            if not any(augment.transform for augment in kinds):
                raise NotApplicable("it has no transform of its own")
            if any(augment.identity != replace(augment).identity for augment in kinds):
                raise GcdbenchError("A transform must take all its randomness from its `rng`.")

    def replayed_steps(self) -> None:
        stages = self.job(self.split).stages
        if not any(stage.replayable for stage in stages):
            raise NotApplicable("it is not declared replayable")
        settings = {f"{self.method.name}.{stage.length}": 2 for stage in stages}
        settings[f"{self.method.name}.batch_size"] = 10
        self.solve(self.split, compute=replace(CPU, replay="strict"), settings=settings)

    def after_training(self) -> None:
        job, read = self.job(self.split), set[str]()
        if not (later := set(job.read_after_training)):
            raise NotApplicable("it declares none")
        if strangers := later - {CAPTIONS, *dict(job.settings)}:
            raise unknown("setting in `after_training`", min(strangers), dict(job.settings))

        def noting(settings: object, name: str) -> object:
            read.add(name)
            return object.__getattribute__(settings, name)

        watched: Any = type("Watched", (type(job.settings),), {"__getattribute__": noting})
        context, vars(job)["settings"] = job.new_context(), watched(**dict(job.settings))
        with CPU.active(), job.in_its_code():
            for _ in solve(job, context, _attendance(job), Clock()):
                if early := later & (read | {CAPTIONS} if context.retrieved else read):
                    raise GcdbenchError(
                        f"Its training reads {min(early)}, of its `after_training`."
                    )

    def saved_model(self) -> None:
        job, solution = self.job(self.split), self.reference
        if solution.embedded is None:
            raise GcdbenchError("Its embed() gives no features.")
        run = record(job, solution, self.folder, Origin(), save=True).run
        saved = SavedModel.load(run.local_files(self.folder), run.id)
        model, some = Model(run, saved, self.method, job.new_context()), slice(1, None, 3)
        images = job.problem.dataset.items
        assert isinstance(images, ArrayImages)
        pixels = images.pixels[job.problem.split.indices[job.problem.order][some]]
        if not agree(torch.from_numpy(model.embed(pixels)), solution.embedded[some], 1e-3):
            raise GcdbenchError(
                "Its saved model gives other features. embed() must treat each image alone, and "
                "read only parameters and registered buffers."
            )
        model.predict(pixels)

    def few_labels(self) -> None:
        """One label for each known class, except one class that has none."""
        split, labelled = self.split, np.zeros_like(self.split.labelled_mask)
        labelled[np.unique(split.targets, return_index=True)[1][1 : split.num_known]] = True
        sparse = replace(split, labelled_mask=labelled)
        self.solve(sparse.keep(labelled | ~split.labelled_mask) if split.only_new else sparse)

    def _expect_same(self, solution: Solution, fault: str) -> None:
        ours, theirs = solution.method.state_dict(), self.reference.method.state_dict()
        if not (
            np.array_equal(solution.clusters, self.reference.clusters)
            and [e.loss for e in solution.curve] == [e.loss for e in self.reference.curve]
            and all(
                torch.equal(ours[key], value)
                for key, value in theirs.items()
                if torch.is_tensor(value)
            )
        ):
            raise GcdbenchError(fault)
