"""The Python API, which the CLI calls too. Heavy libraries load only when a call needs them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcdbench.backbones.catalogue import PHOTO_BACKBONE
from gcdbench.errors import GcdbenchError
from gcdbench.provenance import released  # noqa: F401  It notes the source files as they are now.
from gcdbench.results.schema import Metrics, Result
from gcdbench.results.store import file_of, read_results
from gcdbench.running.experiment import with_experiment
from gcdbench.running.request import Request
from gcdbench.runtime.console import notice
from gcdbench.runtime.process import borrowed_process

if TYPE_CHECKING:
    import pandas as pd

    from gcdbench.data.splits import Split
    from gcdbench.discovery.table import Placed, Predicted
    from gcdbench.running.model import Model
    from gcdbench.running.rerun import Rerun

Names = str | Path | Sequence[str | Path]


class Results(list[Result]):
    """A list of results."""

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each run."""
        import pandas as pd

        from gcdbench.report.records import run_record

        return pd.DataFrame([run_record(result) for result in self])

    def table(self, format: str = "markdown", **options: Any) -> str:
        """The leaderboard as `gcdbench table` writes it. `options` are that command's, with
        underscores. `datasets`, `protocols`, `presets`, `backbones`, `methods`, `rows` and
        `columns` are lists."""
        from gcdbench.report import Options, render

        folder = next((file.parent.parent for file in map(file_of, self) if file), None)
        options.setdefault("local_files", folder)
        return render(self, format, Options(**options))

    def plot(self, x: str, output: str | Path, **options: Any) -> None:
        """Draw a score against the setting `x`, with the options of `gcdbench plot`."""
        from gcdbench.report import plot

        plot(self, x, output, **options)


class RunsFailed(GcdbenchError):
    """Raised once the other runs have finished. `results` holds theirs."""

    def __init__(self, failures: list[str], results: Results) -> None:
        super().__init__("\n".join(failures))
        self.failures, self.results = failures, results


def run(methods: Names | None = None, dataset: Names | None = None, **options: Any) -> Results:
    """Do the runs that the results folder lacks, and return the results of all that were asked.

    The keywords are the options of `gcdbench run`, with underscores. `settings` maps "METHOD.KEY"
    to a value, or to a list of values for a grid. `slurm` maps sbatch's options to their values.
    `config` is an experiment file, which the other keywords override. By default, every method
    runs on `digits`.
    """
    request = _request(methods=methods, dataset=dataset, **options)
    with borrowed_process():
        from gcdbench.running.conduct import conduct

        finished, failures = conduct(request)
    return _results(finished.values(), failures)


def tune(methods: Names | None = None, dataset: Names | None = None, **options: Any) -> Results:
    """Try a grid of settings under `validation`, and return the results of each method's winner.

    It takes the arguments of `run`. A result's `chosen` holds the score of every candidate.
    """
    request = _request(methods=methods, dataset=dataset, **options)
    with borrowed_process():
        from gcdbench.running import tuning

        return _results(*tuning.tune(request))


def rerun(
    result: str | Path | Result,
    *,
    results: str | Path = "results",
    device: str = "auto",
    data: str | Path | None = None,
    method: str | Path | None = None,
    backbone: str | Path | None = None,
    captions: str | Path | None = None,
    retriever: str | Path | None = None,
) -> "Rerun":
    """Do a stored run again. The new result joins `results`, unless that has this very run.

    The other keywords say where the run's files are, as for `load_model` and `export`.
    """
    places = _places(
        data=data, method=method, backbone=backbone, captions=captions, retriever=retriever
    )
    with borrowed_process():
        from gcdbench.running import rerun as again

        return again.rerun(_file_of(result), Path(results).expanduser(), device, places)


def load_model(
    result: str | Path | Result,
    *,
    device: str = "auto",
    method: str | Path | None = None,
    backbone: str | Path | None = None,
    captions: str | Path | None = None,
    retriever: str | Path | None = None,
) -> "Model":
    """The `Model` of a result file, or of a result that `run` or `load_results` gave.

    `method`, `backbone`, `captions` and `retriever` say where the run's files have moved to.
    """
    places = _places(method=method, backbone=backbone, captions=captions, retriever=retriever)
    with borrowed_process():
        from gcdbench.running.model import open_model

        return open_model(_file_of(result), device, **places)


def export(
    result: str | Path | Result,
    output: str | Path,
    *,
    data: str | Path | None = None,
    **options: Any,
) -> None:
    """Write a run's predictions to a .csv file, or its features to an .npz file.

    `data` says where the data set is, if it has moved. `options` are those of `load_model`.
    """
    from gcdbench.running.export import export as write

    place = None if data is None else Path(data).expanduser()
    write(_file_of(result), Path(output).expanduser(), place, **options)


def split(
    dataset: str | Path,
    *,
    protocol: str = "standard",
    preset: str = "paper",
    data: str | Path | None = None,
    known_classes: int | str | None = None,
    labelled_fraction: float | None = None,
    split_seed: int = 0,
) -> "Split":
    """The split: `labelled` and `unlabelled` hold its data set indices."""
    from gcdbench.data.catalogue import load_dataset
    from gcdbench.data.presets import find_preset
    from gcdbench.data.splits import make_split, subsample

    loaded = load_dataset(dataset, None if data is None else Path(data))
    whole = make_split(loaded, protocol, known_classes, labelled_fraction, split_seed)
    return subsample(whole, find_preset(preset, loaded))


def score(
    predictions: str | Path | Mapping[int, object],
    split: "Split",
    *,
    name: str | None = None,
    seed: int = 0,
    backbone: str | None = None,
    results: str | Path = "results",
) -> Metrics:
    """Score a CSV file of `index` and `cluster`, or such a mapping, on the split's unlabelled set.

    With a `name`, the score joins `results`, marked as external.
    """
    from gcdbench.results.external import add_external
    from gcdbench.results.metrics import evaluate
    from gcdbench.results.predictions import load_clusters

    clusters = load_clusters(predictions, split)
    metrics = evaluate(clusters, split)
    if name is not None:
        add_external(name, seed, backbone, clusters, metrics, split, Path(results).expanduser())
    return metrics


def load_results(results: str | Path = "results") -> Results:
    """Every result in a folder. A file that is not one is named on standard error, and skipped."""
    found, problems = read_results(Path(results).expanduser())
    for problem in problems:
        notice(f"Skipped: {problem}", "yellow")
    return Results(found)


def discover(
    photos: str | Path,
    labels: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    backbone: str = PHOTO_BACKBONE,
    k: int | None = None,
    resolution: int | None = None,
    device: str = "auto",
    seed: int = 0,
    names: str | Path | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
) -> list["Placed"]:
    """Group photos, given labels for a few. Writes a table, a page and a model to `out`.

    Of several `labels`, a later one wins. `names` is "wordnet" or a file with one name a line, from
    which CLIP suggests names for the new groups.
    """
    given = [labels] if isinstance(labels, str | os.PathLike) else labels
    folder, target, *sources = (Path(path).expanduser() for path in (photos, out, *given))
    with borrowed_process():
        from gcdbench.discovery import workflow

        options = workflow.Options(
            backbone, k, resolution, device, seed, str(names or ""), file_column, label_column
        )
        return workflow.discover(folder, sources, target, options)


def predict(
    model: str | Path, photos: str | Path, *, device: str = "auto", **options: Any
) -> "list[Placed] | list[Predicted]":
    """Place photos by the folder that `discover` wrote, or by a result file's model.

    For a result, `options` are those of `load_model`.
    """
    source, folder = Path(model).expanduser(), Path(photos).expanduser()
    with borrowed_process():
        from gcdbench.discovery import workflow

        if source.suffix == ".json" and not source.is_dir():
            return workflow.predict_by_run(load_model(source, device=device, **options), folder)
        return workflow.predict(source, folder, device)


def _request(config: str | Path | None = None, **options: Any) -> Request:
    given = {k: v for k, v in options.items() if v is not None or k not in ("methods", "dataset")}
    return Request.of(**(with_experiment(Path(config).expanduser(), given) if config else given))


def _results(finished: Iterable[Result], failures: list[str]) -> Results:
    if failures:
        raise RunsFailed(failures, Results(finished))
    return Results(finished)


def _places(**places: str | Path | None) -> dict[str, str]:
    return {name: os.path.expanduser(place) for name, place in places.items() if place}


def _file_of(result: str | Path | Result) -> Path:
    if not isinstance(result, Result):
        return Path(result).expanduser()
    if not (file := file_of(result)):
        raise GcdbenchError("This result was not read from a file. Give the path of its file.")
    return file
