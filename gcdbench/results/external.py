"""Adding another program's predictions to the results."""

from pathlib import Path

import numpy as np

from gcdbench.data.splits import Split
from gcdbench.errors import GcdbenchError
from gcdbench.results.identity import data_record
from gcdbench.results.matching import Ids
from gcdbench.results.predictions import FILE_NAME, write_predictions
from gcdbench.results.schema import (
    ENGINE,
    UNKNOWN_BACKBONE,
    BackboneRecord,
    Metrics,
    Result,
    Run,
    now,
)
from gcdbench.results.store import read_result, save_result


def add_external(
    name: str,
    seed: int,
    backbone: str | None,
    clusters: Ids,
    metrics: Metrics,
    split: Split,
    results: Path,
) -> None:
    if not name.strip():
        raise GcdbenchError("--name cannot be empty.")
    run = Run(
        method=name.strip(),
        method_version=1,
        method_source="",
        external=True,
        engine=ENGINE,
        settings={},
        data=data_record(split),
        preset=split.preset,
        backbone=BackboneRecord(name=backbone or UNKNOWN_BACKBONE),
        k="true",
        seed=seed,
    )
    if (path := run.path(results)).exists() and read_result(path).metrics != metrics:
        raise GcdbenchError(
            f"'{name}' already has another score for seed {seed}. Give a new --seed or --name, or "
            f"delete {path} to replace it."
        )
    write_predictions(run.local_files(results) / FILE_NAME, clusters, split)
    used = len(np.unique(clusters))
    result = Result(run=run, clusters=used, occupied_clusters=used, metrics=metrics, finished=now())
    save_result(result, results)
