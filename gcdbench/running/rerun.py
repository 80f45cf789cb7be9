"""Repeating a stored run from its result, and saying what is no longer as it was."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gcdbench.data.catalogue import DIGITS, NAMES
from gcdbench.data.corpora import NAMED
from gcdbench.data.presets import DIGITS_CAPTIONS
from gcdbench.errors import GcdbenchError
from gcdbench.results.schema import Result, Run
from gcdbench.results.store import read_result, save_result
from gcdbench.running.conduct import conduct
from gcdbench.running.job import Job
from gcdbench.running.model import find_method
from gcdbench.running.naming import run_of
from gcdbench.running.origin import Origin
from gcdbench.running.plan import Plan
from gcdbench.running.request import Request
from gcdbench.runtime.console import notice
from gcdbench.storage.files import check_writable
from gcdbench.training.saved_model import FILE_NAME


@dataclass(frozen=True)
class Rerun:
    """The `stored` result, the `repeated` one, and the `differences` between their runs."""

    stored: Result
    repeated: Result
    differences: list[str]

    @property
    def has_same_scores(self) -> bool:
        """Whether ALL, OLD and NEW came out exactly as stored."""
        return self.stored.metrics.standard == self.repeated.metrics.standard

    def summary(self) -> Iterator[str]:
        """The lines that `gcdbench rerun` prints."""
        for name, result in (("Stored", self.stored), ("Now", self.repeated)):
            scores = (f"{k.upper()} {v:.1f}" for k, v in result.metrics.standard if v is not None)
            yield f"{name + ':':8}{', '.join(scores)}"
        yield "The scores are the same." if self.has_same_scores else "The scores have changed."
        yield from (f"Not as in the stored run: {each}." for each in self.differences)
        if not self.differences:
            yield "Code, weights and data are as they were."
        if not self.differences and not self.has_same_scores:
            then, now = (
                {"hardware": r.hardware, **r.libraries} for r in (self.stored, self.repeated)
            )
            if others := [f"{key} was {then.get(key)}" for key in now if then.get(key) != now[key]]:
                yield f"Rounding depends on the machine, and the stored run's {', '.join(others)}."


def rerun(path: Path, results: Path, device: str, places: Mapping[str, str]) -> Rerun:
    """`places` are fields of `Origin`. It works apart, so that no stored run can stand in."""
    stored = read_result(path)
    if stored.run.external:
        raise GcdbenchError(f"{path} scores another program's predictions, so it cannot be rerun.")
    origin = Origin.load(path.with_suffix(""))
    if "method" in places and " + " in stored.run.method and not origin.method:
        places = {"start" if name == "method" else name: place for name, place in places.items()}
    origin = origin.moved(places)
    options = _options(stored, origin) | {"device": device}

    def announce(plan: Plan) -> list[Job]:
        wanted = [job for job in plan.asked if job.name == stored.run.method]
        for job in wanted:
            for difference in differences(stored.run, run_of(job)):
                notice(f"Not as in the stored run: {difference}.", "yellow")
        return wanted

    check_writable(results, "--results")
    with tempfile.TemporaryDirectory() as folder:
        finished, failures = conduct(Request.of(results=folder, **options), announce)
        if failures or not finished:
            raise GcdbenchError("\n".join(failures) or f"{stored.run.method} cannot run any more.")
        *earlier, repeated = finished.values()
        for result in (*earlier, repeated):
            _keep(result, Path(folder), results)
    return Rerun(stored, repeated, list(differences(stored.run, repeated.run)))


def differences(then: Run, now: Run) -> Iterator[str]:
    def corpus(run: Run) -> object:
        return run.captions and (run.captions.fingerprint, run.captions.encoder_sha256)

    def weights(run: Run) -> object:
        return run.backbone.sha256, run.backbone.weights, run.text_tower_sha256

    if then.method_version != now.method_version:
        yield f"the code of {now.method} is version {now.method_version}, not {then.method_version}"
    elif then.method_source != now.method_source:
        yield f"the code of {now.method} differs"
    if (then.engine, then.harness_edits) != (now.engine, now.harness_edits):
        yield "the code of gcdbench itself differs"
    if weights(then) != weights(now):
        yield f"the weights of {then.backbone.name} differ"
    if then.data.dataset_fingerprint != now.data.dataset_fingerprint:
        yield f"the data differs, in the images or labels of {then.data.dataset}"
    elif then.data.split_fingerprint != now.data.split_fingerprint:
        yield "the data differs, in which images have labels"
    if corpus(then) != corpus(now):
        yield "the captions differ, or the weights that retrieve them"
    keys = dict.fromkeys([*then.settings, *now.settings])
    if changed := [key for key in keys if then.settings.get(key) != now.settings.get(key)]:
        yield f"the settings differ in {', '.join(changed)}"
    if (then.stages, then.views) != (now.stages, now.views):
        yield "the number of steps or of views differs"


def _options(result: Result, origin: Origin) -> dict[str, Any]:
    run = result.run
    first, _, assigner = run.method.partition(" + ")
    options: dict[str, Any] = {
        **_data(run, origin),
        **run.data.overrides,
        "methods": [(origin.start if assigner else origin.method) or first],
        "assign": [origin.method or assigner] if assigner else [],
        "protocol": [run.data.protocol],
        "preset": run.preset,
        "seeds": [run.seed],
        "k": run.k,
        "settings": _settings(result, origin),
        "views": run.views or result.start_views or 0,
        "precision": run.precision or "auto",
        "curve": any(epoch.accuracy for epoch in result.curve),
        "test": result.test is not None,
    }
    if run.backbone.sha256:
        backbone = _weights(run.backbone.name, origin.backbone, "--backbone")
        options |= {"backbone": [backbone], "resolution": run.backbone.resolution}
    if captions := run.captions:
        options["captions"] = _captions(run, origin)
        if captions.encoder:
            options["retriever"] = _weights(captions.encoder, origin.retriever, "--retriever")
    return options


def _data(run: Run, origin: Origin) -> dict[str, Any]:
    if (name := run.data.dataset.removesuffix("-unofficial")) in NAMES:
        is_there = origin.data and (origin.is_told or Path(origin.data).exists())
        return {"dataset": [name], "data": origin.data if is_there else None}
    if not origin.data or not (origin.is_told or Path(origin.data).exists()):
        raise GcdbenchError(f"Say where the data set {run.data.dataset} is, with --data PATH.")
    return {"dataset": [Path(origin.data)], "data": origin.images}


def _settings(result: Result, origin: Origin) -> dict[str, list[Any]]:
    """All of its own, whatever the defaults are now. Of an earlier run, only changes are stored."""
    run = result.run
    first, own = run.method.partition(" + ")[0], run.method.rpartition(" + ")[2]
    if first != own and not origin.start:
        find_method(first, None)
    fields = find_method(own, origin.method).settings_type().model_fields
    # A length that is asked for is no longer shortened by the preset.
    lengths = {stage.setting for stage in run.stages if first == own}
    asked = {f"{own}.{k}": v for k, v in run.settings.items() if k not in lengths}
    for key, value in result.changed.items():
        asked[".".join([first, *key.split(".")][-2:])] = value
    gone = {f"{own}.{key}" for key in run.settings if key not in fields}
    return {key: [value] for key, value in asked.items() if key not in gone}


def _weights(name: str, place: str | None, option: str) -> str:
    if "@" in name and not place:
        raise GcdbenchError(f"Give the weight file of {name} with {option} FILE.")
    return place or name


def _captions(run: Run, origin: Origin) -> str | None:
    """None for the preset's own, of which it may take only the first lines."""
    assert run.captions
    name = origin.captions or run.captions.name
    if name not in NAMED and not origin.captions:
        raise GcdbenchError(f"Give the caption file {name} with --captions FILE.")
    is_cut = (run.data.dataset, run.preset) == (DIGITS, "quick")
    return None if name in NAMED and is_cut and run.captions.size <= DIGITS_CAPTIONS else name


def _keep(result: Result, scratch: Path, results: Path) -> None:
    """A stored result stays as it is. It gains the model that it lacks if the scores are equal."""
    run, stored = result.run, None
    with suppress(GcdbenchError):
        stored = read_result(run.path(results))
    is_new = not run.path(results).exists()
    is_equal = stored is not None and stored.metrics == result.metrics
    if is_new or (is_equal and not (run.local_files(results) / FILE_NAME).exists()):
        shutil.copytree(run.local_files(scratch), run.local_files(results), dirs_exist_ok=True)
    if is_new:
        save_result(result, results)
    else:
        result._file = stored._file if stored and is_equal else None
