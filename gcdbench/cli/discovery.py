"""The command for a user's own photos: discover."""

from pathlib import Path
from typing import Annotated

from gcdbench import api
from gcdbench.backbones.catalogue import PHOTO_BACKBONE
from gcdbench.cli.options import Device, PhotoFolder, option
from gcdbench.errors import GcdbenchError


def discover(
    photos: PhotoFolder,
    labels: Annotated[
        list[Path],
        option("A CSV of file and label, or a folder of example folders. Repeat it for several."),
    ],
    out: Annotated[Path, option("The folder for the table, the page and the model.")],
    backbone: Annotated[str, option("See `list backbones`.", metavar="NAME")] = PHOTO_BACKBONE,
    k: Annotated[
        str, option("The number of groups, known and new.", "--k", metavar="estimate|N")
    ] = "estimate",
    resolution: Annotated[
        int | None, option("The image size in pixels. Default: 224. 112 is four times faster.")
    ] = None,
    device: Device = "auto",
    seed: Annotated[int, option("The clustering's random seed.")] = 0,
    names: Annotated[
        str | None,
        option(
            "Have CLIP suggest names for new groups, from WordNet or a file of one name a line.",
            metavar="wordnet|FILE",
        ),
    ] = None,
    file_column: Annotated[
        str | None, option("The labels' column of files, if it is not found.", metavar="NAME")
    ] = None,
    label_column: Annotated[
        str | None, option("The labels' column of classes, if it is not found.", metavar="NAME")
    ] = None,
) -> None:
    """Group your own photos, given labels for a few.

    The photos are only read. An earlier output in the same folder is moved aside.
    """
    if k != "estimate" and not k.isdecimal():
        raise GcdbenchError(f"--k must be estimate or a number, not '{k}'.")
    api.discover(
        photos,
        labels,
        out,
        backbone=backbone,
        k=int(k) if k.isdecimal() else None,
        resolution=resolution,
        device=device,
        seed=seed,
        names=names,
        file_column=file_column,
        label_column=label_column,
    )
