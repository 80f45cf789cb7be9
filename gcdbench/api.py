"""The Python API, which the CLI calls too. Heavy libraries load only when a call needs them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcdbench.errors import GcdbenchError
from gcdbench.provenance import released  # noqa: F401  It notes the source files as they are now.
from gcdbench.results.schema import Metrics, Result
from gcdbench.results.store import read_results
from gcdbench.runtime.console import notice
from gcdbench.runtime.process import borrowed_process

if TYPE_CHECKING:
    import pandas as pd

    from gcdbench.data.splits import Split
    from gcdbench.discovery.table import Placed


class Results(list[Result]):
    """A list of results."""

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each run."""
        import pandas as pd

        from gcdbench.report.records import run_record

        return pd.DataFrame([run_record(result) for result in self])

    def table(self, format: str = "markdown", **options: Any) -> str:
        """The leaderboard as `gcdbench table` writes it. For `options`, see `report.Options`."""
        from gcdbench.report import Options, render

        return render(self, format, Options(**options))


class RunsFailed(GcdbenchError):
    """Raised once the other runs have finished. `results` holds theirs."""

    def __init__(self, failures: list[str], results: Results) -> None:
        super().__init__("\n".join(failures))
        self.failures, self.results = failures, results


def run(
    methods: str | Sequence[str] = (),
    dataset: str | Path | Sequence[str | Path] = "digits",
    *,
    protocol: str | Sequence[str] = "standard",
    preset: str | None = None,
    seeds: int | Iterable[int] = 0,
    backbone: str | Sequence[str] = (),
    k: str | int = "true",
    captions: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    data: str | Path | None = None,
    results: str | Path = "results",
    known_classes: int | str | None = None,
    labelled_fraction: float | None = None,
    split_seed: int = 0,
    resolution: int | None = None,
    views: int | None = None,
    precision: str = "auto",
    device: str = "auto",
    curve: bool = False,
    slurm: Mapping[str, object] | None = None,
    dry_run: bool = False,
) -> Results:
    """Do the runs that are missing from `results`, and return the results of all that were asked.

    The arguments are the options of `gcdbench run`. `settings` maps "METHOD.KEY" to a value, or to
    a list of values for a grid.
    """
    from gcdbench.running.request import Request

    request = Request(
        datasets=_several(dataset),
        methods=[str(method) for method in _several(methods)],
        protocols=_several(protocol),
        preset=preset,
        seeds=[int(seeds)] if not isinstance(seeds, Iterable) else [int(seed) for seed in seeds],
        backbones=_several(backbone),
        k=k,
        captions=None if captions is None else str(captions),
        settings={
            key: list(value) if isinstance(value, list | tuple | range) else [value]
            for key, value in (settings or {}).items()
        },
        data=None if data is None else Path(data),
        results=Path(results).expanduser(),
        known_classes=known_classes,
        labelled_fraction=labelled_fraction,
        split_seed=split_seed,
        resolution=resolution,
        views=views,
        precision=precision,
        device=device,
        curve=curve,
    )
    with borrowed_process():
        from gcdbench.running.conduct import conduct

        finished, failures = conduct(request, dry_run, slurm)
    if failures:
        raise RunsFailed(failures, Results(finished))
    return Results(finished)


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
    labels: str | Path,
    out: str | Path,
    *,
    backbone: str = "dino",
    k: int | None = None,
    resolution: int | None = None,
    device: str = "auto",
    seed: int = 0,
) -> list["Placed"]:
    """Group photos, given labels for a few. Writes a table, a page and a model to `out`."""
    folder, source, target = (Path(path).expanduser() for path in (photos, labels, out))
    with borrowed_process():
        from gcdbench.discovery import workflow

        return workflow.discover(folder, source, target, backbone, k, resolution, device, seed)


def predict(model: str | Path, photos: str | Path, *, device: str = "auto") -> list["Placed"]:
    """Place photos in the groups of the model that `discover` wrote to this folder."""
    with borrowed_process():
        from gcdbench.discovery import workflow

        return workflow.predict(Path(model).expanduser(), Path(photos).expanduser(), device)


def _several(value: str | Path | Sequence[str | Path]) -> list[Any]:
    """One value, several, or several joined by commas. A path may have commas of its own."""
    if isinstance(value, str) and not os.path.exists(value):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, str | Path) else list(value)
