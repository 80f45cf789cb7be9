"""The contract that every method must keep, checked offline on tiny generated images."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gcdbench.authoring.method import Method
from gcdbench.authoring.registry import code_of
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.data.corpora import Corpus
from gcdbench.data.dataset import ArrayImages, Dataset
from gcdbench.data.presets import Preset
from gcdbench.data.splits import Split, make_split
from gcdbench.errors import GcdbenchError, describe
from gcdbench.running.job import Job
from gcdbench.running.problem import Problem
from gcdbench.running.solve import Solution, solve_together
from gcdbench.runtime.compute import choose_compute
from gcdbench.training.checkpoint import Checkpoint
from gcdbench_splits import protocols

CLASSES, IMAGES_PER_CLASS, SIDE = 6, 10, 16
PRESET = Preset("check", least_steps=3, banked_epoch_share=0)
CORPUS = Corpus("generated", lambda: (f"a photo of thing {number}" for number in range(40)))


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
    with tempfile.TemporaryDirectory() as folder, code_of(method).active():
        contract = _Contract(method, Path(folder) / "checkpoint.pt")
        checks: dict[str, Callable[[], object]] = {
            "valid predictions": lambda: contract.reference,
            "determinism": contract.determinism,
            "independence from hidden labels": contract.independence,
            "resume": contract.resume,
            "few labels": contract.few_labels,
            "estimated K": lambda: contract.solve(contract.split, k="estimate"),
            **{f"{name} protocol": partial(contract.protocol, name) for name in protocols()},
        }
        for number, (name, check) in enumerate(checks.items()):
            try:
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


class _Contract:
    def __init__(self, method: type[Method], checkpoint_path: Path) -> None:
        self.method, self.checkpoint_path = method, checkpoint_path
        self.never_saved = Checkpoint(None)

    def problem(self, split: Split) -> Problem:
        problem = Problem(split, PRESET, choose_compute("cpu", "fp32"))
        if reason := problem.refusal(self.method, BACKBONES[TINY]):
            raise NotApplicable(reason)
        return problem

    def solve(self, split: Split, checkpoint: Checkpoint | None = None, **options: Any) -> Solution:
        job = Job(self.problem(split), self.method, BACKBONES[TINY], {}, CORPUS, **options)
        [(_, outcome)] = solve_together([job], lambda _: checkpoint or self.never_saved)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @cached_property
    def split(self) -> Split:
        """That of the first protocol that the method accepts."""
        for name in protocols():
            split = make_split(tiny_dataset(), name)
            if not self.method.refusal(
                Problem(split, PRESET, choose_compute("cpu")).setup(BACKBONES[TINY])
            ):
                return split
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
                    self.split, _KilledAfterSaving(lambda: self.checkpoint_path, math.inf)
                )
            except _Killed:
                continue
            return self._expect_same(
                resumed,
                "A resumed run differs. Keep what outlives an epoch in a registered buffer.",
            )
        raise GcdbenchError("Its state could not be saved and loaded as a checkpoint.")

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
