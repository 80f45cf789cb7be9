"""The plot command."""

from pathlib import Path
from typing import Annotated

from gcdbench import report
from gcdbench.cli.options import ResultsPath, option
from gcdbench.cli.reporting import (
    Backbones,
    Board,
    Datasets,
    Methods,
    Metric,
    Presets,
    Protocols,
    loaded,
)
from gcdbench.report.plotting import COLUMN_WIDTH


def plot(
    x: Annotated[
        str,
        option(
            "The setting, such as simgcd.lr; or labelled_fraction or known_classes.",
            "--x",
            metavar="METHOD.KEY",
        ),
    ],
    output: Annotated[Path, option("A .pdf, .svg or .png file.", "--output", "-o")],
    y: Annotated[
        list[str] | None,
        option("The scores: all (the default), old, new, nmi or ari.", "--y", metavar="A,B"),
    ] = None,
    results: ResultsPath = Path("results"),
    dataset: Datasets = None,
    protocol: Protocols = None,
    preset: Presets = None,
    backbone: Backbones = None,
    methods: Methods = None,
    board: Board = "",
    metric: Metric = "standard",
    scale: Annotated[str, option("The x axis: auto, linear or log.", metavar="NAME")] = "auto",
    xlabel: Annotated[str, option("The text under the x axis.", metavar="TEXT")] = "",
    ylabel: Annotated[str, option("The text beside the y axis.", metavar="TEXT")] = "",
    legend: Annotated[
        list[str] | None, option("A line's name. Repeat it for each line.", metavar="TEXT")
    ] = None,
    width: Annotated[float, option("The figure's width.", metavar="INCHES")] = COLUMN_WIDTH,
) -> None:
    """Draw a score against a setting, with its spread over seeds."""
    with loaded(results) as found:
        report.plot(
            found,
            x,
            output,
            y=y or (),
            scale=scale,
            xlabel=xlabel,
            ylabel=ylabel,
            legend=legend or (),
            width=width,
            datasets=dataset,
            protocols=protocol,
            presets=preset,
            backbones=backbone,
            methods=methods,
            board=board,
            metric=metric,
        )
