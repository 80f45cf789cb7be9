"""Scoring a solution, and writing down the result with all that is needed to trust it."""

import platform
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ImageOps

from gcdbench.data.dataset import Images
from gcdbench.errors import GcdbenchError
from gcdbench.parts.centres import Centres
from gcdbench.results import samples
from gcdbench.results.matching import match, name_known_clusters
from gcdbench.results.metrics import accuracy, evaluate
from gcdbench.results.predictions import FILE_NAME, write_predictions
from gcdbench.results.schema import Cost, Result, now
from gcdbench.results.store import keep_out_of_git, read_result, save_result
from gcdbench.running.job import Job
from gcdbench.running.naming import run_of
from gcdbench.running.origin import Origin
from gcdbench.running.solve import Solution, unlabelled_clusters
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.console import notice
from gcdbench.runtime.process import processor_name
from gcdbench.storage.cache import GB
from gcdbench.training.saved_model import About, SavedModel, state_on_host

LIBRARIES = (
    "gcdbench",
    "torch",
    "timm",
    "open_clip_torch",
    "faiss-gpu",
    "faiss-cpu",
    "scikit-learn",
    "scipy",
    "numpy",
    "pillow",
)


def record(job: Job, solution: Solution, results: Path, origin: Origin, save: bool) -> Result:
    problem, answer = job.problem, solution.assignment
    features = None
    if answer.features is not None:
        features = torch.as_tensor(answer.features).float().cpu().numpy()[problem.unlabelled_rows]
    others = [accuracy(unlabelled_clusters(c, job), problem.split).all for c in answer.alternatives]
    compute = problem.compute
    result = Result(
        run=run_of(job),
        changed=job.changed,
        notes=solution.notes,
        start_views=next((each.bank for each in [*job.lineage()][1:] if each.bank), None),
        shortened=_shortened(job.regrouped or job),
        clusters=answer.k or job.granted_k or len(answer.clusters.unique()),
        occupied_clusters=len(np.unique(solution.clusters)),
        metrics=evaluate(solution.clusters, problem.split, features),
        alternatives_mean_all=float(np.mean(others)) if others else None,
        curve=solution.curve,
        logged=solution.logged,
        cost=Cost(
            seconds=round(solution.clock.seconds, 2),
            reused_seconds=round(solution.clock.reused_seconds, 2),
            peak_memory_gb=peak_memory_gb(),
            peak_gpu_memory_gb=torch.cuda.max_memory_allocated(compute.device) / GB
            if compute.on_gpu
            else None,
            training_seconds=solution.training_seconds and round(solution.training_seconds, 2),
        ),
        libraries=_library_versions(),
        hardware=hardware(compute),
        finished=now(),
    )
    with suppress(GcdbenchError):  # It may have run again, for a curve or a model.
        earlier = read_result(result.run.path(results))
        test = earlier.test if earlier.metrics == result.metrics else None
        result = result.model_copy(update={"chosen": earlier.chosen, "test": test})
    # The result goes last: once it exists, the run counts as done.
    folder = result.run.local_files(results)
    keep_out_of_git(folder)
    origin.save(folder)
    if save:
        _save_model(job, solution, result, folder)
    write_predictions(folder / FILE_NAME, solution.clusters, problem.split)
    _sample(job, solution, features).save(folder)
    save_result(result, results)
    return result


def _save_model(job: Job, solution: Solution, result: Result, folder: Path) -> None:
    """Trouble with the disk fails the run, which then keeps its checkpoint."""
    if solution.embedded is None:
        return
    try:
        state = state_on_host(solution.method)
    except GcdbenchError as error:
        notice(f"{job.label} keeps no model, since {error}", "yellow")
        return
    clusters, labels = solution.assignment.clusters.cpu(), job.problem.visible_labels
    first_of_each = np.unique(clusters.numpy(), return_index=True)[1]
    about = About(
        run=result.run.id,
        method=job.method_type.name,
        code=job.code.fingerprint(vars(job.settings).values()),
        known_names=list(job.known_names),
        only_new=job.problem.split.only_new,
        k=result.clusters,
        features_from=run_of(job.regrouped).path(folder).name if job.regrouped else None,
    )
    numbers = torch.from_numpy(name_known_clusters(clusters.numpy(), labels)[first_of_each])
    centres = Centres.of(solution.embedded, clusters)
    SavedModel(about, state, torch.from_numpy(labels), centres, numbers).save(folder)


def _shortened(job: Job) -> str | None:
    lengths = [
        f"{stage.epochs} of its {full} {stage.setting}"
        for stage in job.lengths
        if stage.epochs != (full := getattr(job.settings, stage.setting))
    ]
    return f"The {job.problem.preset.name} preset ran {' and '.join(lengths)}." if lengths else None


def peak_memory_gb() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / GB, 2)


def hardware(compute: Compute) -> str:
    if compute.on_gpu:
        return torch.cuda.get_device_name(compute.device)
    return f"{processor_name()}, {torch.get_num_threads()} threads"


@cache
def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):  # Only one FAISS is installed.
            versions[name] = version(name)
    return versions


def _sample(job: Job, solution: Solution, features: NDArray[np.float32] | None) -> samples.Sample:
    split, items = job.problem.split, job.problem.dataset.items
    targets = split.targets[~split.labelled_mask]
    scored = np.flatnonzero(split.scored)
    chosen = np.random.RandomState(0).permutation(scored)[: samples.POINTS]
    matched = match(solution.clusters[scored], targets[scored])[np.searchsorted(scored, chosen)]
    shown = chosen[: samples.PICTURES if isinstance(items, Images) else 0]
    size = (samples.PICTURE_SIDE, samples.PICTURE_SIDE)
    pictures = []
    if isinstance(items, Images):
        pictures = [ImageOps.fit(items.load(index), size) for index in split.unlabelled[shown]]
    retrieved = next(iter(solution.context.retrieved.values()), None)
    rows = job.problem.unlabelled_rows[shown]
    return samples.Sample(
        np.empty((len(chosen), 0), np.float16)
        if features is None
        else features[chosen].astype(np.float16),
        targets[chosen],
        matched,
        np.array(split.class_names),
        np.array(pictures, np.uint8),
        np.array([retrieved.texts[row] if retrieved else [] for row in rows], np.str_),
    )
