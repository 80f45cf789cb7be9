"""The run command."""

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
    SplitSeed,
    comma_list,
    emit,
    key_values,
    option,
)
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import notice


def run(
    dataset: DatasetName,
    methods: Annotated[
        str,
        option("Names (see `list methods`) or .py files. Default: all that apply.", metavar="A,B"),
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
        str | None,
        option(
            "coco, cc3m, cc12m, wordnet, or a file. Default: wordnet in quick, else coco.",
            metavar="NAME|FILE",
        ),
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
        int | None,
        option("Override how many augmented views of an image are kept. 0 draws fresh ones."),
    ] = None,
    precision: Annotated[
        str, option("auto is bf16 on hardware that has it.", metavar="auto|fp32|bf16")
    ] = "auto",
    device: Annotated[
        str, option("auto, cpu, cuda:N, several of those, or all for every GPU.", metavar="NAME")
    ] = "auto",
    curve: Annotated[
        bool, option("Score every epoch, for curves and `table --oracle`.", "--curve")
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
            slurm=_sbatch_options(slurm) if slurm else None,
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


def _sbatch_options(entries: list[str]) -> dict[str, object]:
    """An entry without a value is a switch. Lines of the job's script may be given many times."""
    options: dict[str, object] = {}
    lines = defaultdict(list)
    for entry in entries:
        [(key, value)] = key_values(
            "--slurm", [entry if "=" in entry else f"{entry}=true"], "KEY=VALUE"
        )
        lines[key].append(value)
        options[key] = (
            lines[key] if key in ("setup", "teardown", "srun_args", "srun-args") else value
        )
    return options
