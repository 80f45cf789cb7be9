"""Options that several commands share."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from gcdbench.errors import GcdbenchError, unknown
from gcdbench.running.request import Request
from gcdbench.storage.files import write_output


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


def as_for_run(name: str, *flags: str) -> Any:
    """The option that `run` has under this name."""
    field = Request.model_fields[name]
    metavar = cast(dict[str, str], field.json_schema_extra)["metavar"]
    return option(
        field.description or "", *flags or [f"--{name.replace('_', '-')}"], metavar=metavar
    )


DatasetName = Annotated[str, as_for_run("dataset")]
ProtocolName = Annotated[str, as_for_run("protocol")]
DataPath = Annotated[Path | None, as_for_run("data")]
ResultsPath = Annotated[Path, as_for_run("results")]
KnownClasses = Annotated[str | None, as_for_run("known_classes")]
LabelledFraction = Annotated[float | None, as_for_run("labelled_fraction")]
SplitSeed = Annotated[int, as_for_run("split_seed")]
PhotoFolder = Annotated[
    Path, typer.Argument(help="A folder of photos, at any depth.", metavar="PHOTOS")
]
Device = Annotated[str, option("auto, cpu or cuda:N.", metavar="NAME")]
SplitPreset = Annotated[
    str,
    option(
        "Give quick for the subsample of a quick run. paper and fast use every image.",
        "--preset",
        metavar="NAME",
    ),
]
Output = Annotated[
    Path | None, option("Write to this file, not to standard output.", "--output", "-o")
]


def emit(text: str, output: Path | None = None) -> None:
    # Opening standard output anew would empty a file that the shell appends to.
    if output is None or str(output) in ("/dev/stdout", "/dev/fd/1"):
        sys.stdout.write(text)
    else:
        write_output(output.expanduser(), text.encode())


def one_of(kind: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise unknown(kind, value, choices)
    return value


def key_values(flag: str, entries: Sequence[str], example: str) -> list[tuple[str, str]]:
    pairs = []
    for entry in entries:
        key, _, value = (part.strip() for part in entry.partition("="))
        if not key or not value:
            raise GcdbenchError(f"{flag} needs the form {example}, not '{entry}'.")
        pairs.append((key, value))
    return pairs
