"""The commands that work on a split: run, split and score."""

import json
from collections import defaultdict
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
    comma_list,
    emit,
    key_values,
    one_of,
    option,
)
from gcdbench.console import notice
from gcdbench.data.spreadsheets import to_csv
from gcdbench.errors import GcdbenchError


def run(
    dataset: DatasetName,
    methods: Annotated[
        str, option("Names or .py files. Default: all that apply.", metavar="A,B")
    ] = "",
    protocol: ProtocolName = "standard",
    preset: Annotated[
        str | None,
        option(
            "paper, fast or quick. Default: quick for images on a CPU, else paper.", metavar="NAME"
        ),
    ] = None,
    seeds: Annotated[str, option("Training seeds.", metavar="0,1,2")] = "0",
    backbone: Annotated[
        str, option("See `list backbones`. Default: each method's own.", metavar="NAME")
    ] = "",
    k: Annotated[
        str,
        option("The number of classes that methods are told.", "--k", metavar="true|estimate|N"),
    ] = "true",
    captions: Annotated[
        str | None, option("coco, cc3m, cc12m, wordnet, or a file.", metavar="NAME|FILE")
    ] = None,
    settings: Annotated[
        list[str] | None,
        option(
            "Change a setting; METHOD may be `all`. Several values make a grid.",
            "--set",
            metavar="METHOD.KEY=A,B",
        ),
    ] = None,
    data: DataPath = None,
    results: ResultsPath = Path("results"),
    known_classes: KnownClasses = None,
    labelled_fraction: LabelledFraction = None,
    split_seed: SplitSeed = 0,
    resolution: Annotated[
        int | None, option("Override the preset's image size, in pixels.")
    ] = None,
    views: Annotated[
        int | None, option("Override the preset's view bank. 0 draws fresh views.")
    ] = None,
    precision: Annotated[
        str, option("auto is bf16 on hardware that has it.", metavar="auto|fp32|bf16")
    ] = "auto",
    device: Annotated[
        str, option("auto, cpu, cuda:N, several of those, or all.", metavar="D")
    ] = "auto",
    curve: Annotated[
        bool, option("Score every epoch, for curves and the oracle.", "--curve")
    ] = False,
    slurm: Annotated[
        list[str] | None,
        option(
            "Run on Slurm with this sbatch option, such as gpus_per_node=1.", metavar="KEY=VALUE"
        ),
    ] = None,
    dry_run: Annotated[bool, option("Print the plan and stop.", "--dry-run")] = False,
) -> None:
    """Run methods and print their leaderboard.

    Only the runs that are missing from the results folder are done. --dataset, --protocol and
    --backbone take several values too, joined by commas.
    """
    if not all(seed.isdecimal() for seed in comma_list(seeds)):
        raise GcdbenchError(f"--seeds needs whole numbers, as in 0,1,2, not '{seeds}'.")
    grid: dict[str, list[str]] = defaultdict(list)
    for key, values in key_values("--set", settings or [], "METHOD.KEY=VALUE"):
        grid[key] += comma_list(values)
    cluster = {
        key.replace("-", "_"): int(value) if value.isdecimal() else value
        for key, value in key_values("--slurm", slurm or [], "KEY=VALUE")
    }
    failures = []
    try:
        finished = api.run(
            methods,
            dataset,
            protocol=protocol,
            preset=preset,
            seeds=map(int, comma_list(seeds)),
            backbone=backbone,
            k=int(k) if k.removeprefix("-").isdecimal() else k,
            captions=captions,
            settings=grid,
            data=data,
            results=results,
            known_classes=known_classes,
            labelled_fraction=labelled_fraction,
            split_seed=split_seed,
            resolution=resolution,
            views=views,
            precision=precision,
            device=device,
            curve=curve,
            slurm=cluster or None,
            dry_run=dry_run,
        )
    except api.RunsFailed as error:
        finished, failures = error.results, error.failures
    except KeyboardInterrupt:
        notice("Interrupted. Finished runs are saved, and the same command carries on from here.")
        raise typer.Exit(130) from None
    if finished:
        emit("\n" + finished.table("rich"))
    if failures:
        if finished:  # Otherwise they are the last thing on the screen already.
            notice("\n".join(["Missing from the table:", *failures]), "red")
        raise typer.Exit(1)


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
