"""The commands that serve another program: split and score."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gcdbench import api
from gcdbench.cli.options import (
    DataPath,
    DatasetName,
    KnownClasses,
    LabelledFraction,
    ProtocolName,
    ResultsPath,
    SplitPreset,
    SplitSeed,
    emit,
    one_of,
    option,
)
from gcdbench.data.spreadsheets import to_csv
from gcdbench.runtime.console import notice


def split(
    dataset: DatasetName,
    protocol: ProtocolName = "standard",
    data: DataPath = None,
    format: Annotated[str, option("csv or json.")] = "csv",
    preset: SplitPreset = "paper",
    known_classes: KnownClasses = None,
    labelled_fraction: LabelledFraction = None,
    split_seed: SplitSeed = 0,
) -> None:
    """Print which images are labelled, by data set index.

    Labels are renumbered so that known classes come first. Hidden labels are left out.
    """
    one_of("format", format, ("csv", "json"))
    made = api.split(
        dataset,
        protocol=protocol,
        preset=preset,
        data=data,
        known_classes=known_classes,
        labelled_fraction=labelled_fraction,
        split_seed=split_seed,
    )
    if format == "csv":
        rows = zip(
            made.indices.tolist(), made.labelled_mask.tolist(), made.targets.tolist(), strict=True
        )
        emit(
            to_csv(
                ["index", "labelled", "label"],
                ((i, int(seen), y if seen else "") for i, seen, y in rows),
            )
        )
        return
    document = {
        "dataset": made.dataset.name,
        "protocol": protocol,
        "fingerprint": made.fingerprint,
        "classes": len(made.class_names),
        "known_classes": made.class_names[: made.num_known],
        "labelled": made.labelled.tolist(),
        "labels": made.targets[made.labelled_mask].tolist(),
        "unlabelled": made.unlabelled.tolist(),
    }
    emit(json.dumps(document) + "\n")


def score(
    predictions: Annotated[
        Path, typer.Argument(help="A CSV file with the columns index and cluster.")
    ],
    dataset: DatasetName,
    protocol: ProtocolName = "standard",
    data: DataPath = None,
    format: Annotated[str, option("rich or json.")] = "rich",
    preset: SplitPreset = "paper",
    known_classes: KnownClasses = None,
    labelled_fraction: LabelledFraction = None,
    split_seed: SplitSeed = 0,
    name: Annotated[
        str | None, option("Add the score to the results under this name, marked as external.")
    ] = None,
    seed: Annotated[
        int, option("With --name: the run's seed. Seeds of one name are averaged.")
    ] = 0,
    backbone: Annotated[
        str | None, option("With --name: the backbone, to be ranked with its like.")
    ] = None,
    results: ResultsPath = Path("results"),
) -> None:
    """Score another program's predictions on our split.

    The file needs one row for each unlabelled image that `gcdbench split` lists.
    """
    one_of("format", format, ("rich", "json"))
    made = api.split(
        dataset,
        protocol=protocol,
        preset=preset,
        data=data,
        known_classes=known_classes,
        labelled_fraction=labelled_fraction,
        split_seed=split_seed,
    )
    metrics = api.score(predictions, made, name=name, seed=seed, backbone=backbone, results=results)
    if name is not None:
        notice(f"Added to {results} as '{name}'.")
    if format == "json":
        others = metrics.model_dump(exclude={"standard", "calinski_harabasz"})
        emit(json.dumps(dict(metrics.standard) | others, indent=1) + "\n")
        return
    lines = [f"{'':14}{'ALL':>7}{'OLD':>7}{'NEW':>7}"]
    for variant in ("standard", "balanced", "two_matchings", "pinned"):
        figures = ("\N{EN DASH}" if v is None else f"{v:.1f}" for _, v in getattr(metrics, variant))
        lines.append(f"{variant.replace('_', ' '):14}{''.join(f.rjust(7) for f in figures)}")
    emit("\n".join([*lines, f"NMI {metrics.nmi:.1f}, ARI {metrics.ari:.1f}\n"]))
