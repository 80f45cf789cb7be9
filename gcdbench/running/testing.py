"""Scoring finished runs on held-out images, which their saved models place one by one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from gcdbench.backbones.inputs import Inputs
from gcdbench.errors import describe
from gcdbench.results.metrics import evaluate
from gcdbench.results.schema import HeldOut
from gcdbench.results.store import save_result
from gcdbench.running.execute import Finished
from gcdbench.running.job import Job
from gcdbench.running.model import model_of
from gcdbench.running.naming import key_of
from gcdbench.running.problem import Problem, inputs_of, neutral_order
from gcdbench.runtime.console import notice


def add_tests(jobs: Sequence[Job], finished: Finished, results: Path) -> None:
    """Gives each finished job's result its held-out score, unless it has that already."""

    @cache
    def held_out_inputs(problem: Problem) -> Inputs:
        split, alone = problem.held_out, replace(problem.compute, ranks=1)
        order = neutral_order(split.dataset.keys[split.indices])
        return inputs_of(split.dataset, split.indices[order], alone)

    for job in jobs:
        if not (result := finished.results.get(key_of(job))) or job.problem.is_tested(result):
            continue
        split = job.problem.held_out
        try:
            model = model_of(job, results, inputs := held_out_inputs(job.problem))
            order = neutral_order(split.dataset.keys[split.indices])
            clusters = model.clusters_of(inputs)[np.argsort(order)]
        except Exception as error:
            finished.failures.append(f"{job.label} has no held-out score: {describe(error)}")
            continue
        test = HeldOut(
            fingerprint=job.problem.held_out_fingerprint,
            images=len(clusters),
            placement=model.placement,
            metrics=evaluate(clusters, split, named=sorted(model.labelled_classes)),
        )
        result = finished.results[key_of(job)] = result.model_copy(update={"test": test})
        save_result(result, results)
        notice(f"{job.label}: ALL {test.metrics.standard.all:.1f} on held-out images")
