"""The commands that take one run: predict, export and rerun."""

from pathlib import Path
from typing import Annotated

import typer

from gcdbench import api
from gcdbench.cli.options import Device, PhotoFolder, ResultsPath, emit, option
from gcdbench.runtime.console import printable

ResultFile = Annotated[Path, typer.Argument(help="A result file.", metavar="RESULT")]
MovedData = Annotated[Path | None, option("The run's data set, if it has moved.")]
MethodFile = Annotated[
    str | None, option("The run's plugin, if it has moved or changed.", metavar="FILE")
]
WeightFile = Annotated[
    str | None, option("The run's own weights, if they have moved.", metavar="FILE")
]
CaptionFile = Annotated[
    str | None, option("The run's captions, if they have moved.", metavar="FILE")
]


def predict(
    model: Annotated[
        Path,
        typer.Argument(
            help="A result file, or the --out folder of `discover`.", metavar="RESULT|DIR"
        ),
    ],
    photos: PhotoFolder,
    device: Device = "auto",
    method: MethodFile = None,
    backbone: WeightFile = None,
    captions: CaptionFile = None,
    retriever: WeightFile = None,
) -> None:
    """Place photos in the groups of a run, or of `discover`, as CSV."""
    from gcdbench.discovery.table import as_csv

    places = {"method": method, "backbone": backbone, "captions": captions, "retriever": retriever}
    emit(as_csv(api.predict(model, photos, device=device, **places)))


def export(
    result: ResultFile,
    output: Annotated[
        Path, option("A .csv for predictions, or an .npz for features.", "--output", "-o")
    ],
    data: MovedData = None,
    device: Device = "auto",
    method: MethodFile = None,
    backbone: WeightFile = None,
    captions: CaptionFile = None,
    retriever: WeightFile = None,
) -> None:
    """Write out a run's predictions for each image, or its features."""
    api.export(
        result,
        output,
        data=data,
        device=device,
        method=method,
        backbone=backbone,
        captions=captions,
        retriever=retriever,
    )


def rerun(
    result: ResultFile,
    data: MovedData = None,
    results: ResultsPath = Path("results"),
    device: Device = "auto",
    method: MethodFile = None,
    backbone: WeightFile = None,
    captions: CaptionFile = None,
    retriever: WeightFile = None,
) -> None:
    """Do a stored run again, and say what differs.

    It compares the code, weights, data and scores. The new result joins --results, unless that has
    this very run.
    """
    places = {"method": method, "backbone": backbone, "captions": captions, "retriever": retriever}
    outcome = api.rerun(result, data=data, results=results, device=device, **places)
    emit("".join(f"{printable(line)}\n" for line in outcome.summary()))
