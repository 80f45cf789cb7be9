"""Options that several commands share."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gcdbench.errors import GcdbenchError, unknown
from gcdbench.storage.files import write_output


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


DatasetName = Annotated[
    str,
    option(
        "A name (see `list datasets`), a folder of class folders, or an .npz.",
        "--dataset",
        metavar="NAME|PATH",
    ),
]
ProtocolName = Annotated[
    str, option("standard, fewshot, ncd, longtail or longtail10.", "--protocol", metavar="NAME")
]
DataPath = Annotated[Path | None, option("A local copy of a named data set.", "--data")]
ResultsPath = Annotated[Path, option("The folder of result files.", "--results")]
KnownClasses = Annotated[
    str | None,
    option("Override the protocol's known classes: a count, or their names.", metavar="N|A,B"),
]
LabelledFraction = Annotated[
    float | None, option("Override the share of known-class images with labels.")
]
SplitSeed = Annotated[int, option("Draw another labelled set. 0 is the official one.")]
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


def comma_list(texts: str | Sequence[str] | None) -> list[str]:
    joined = texts if isinstance(texts, str) else ",".join(texts or [])
    return [part.strip() for part in joined.split(",") if part.strip()]


def key_values(flag: str, entries: Sequence[str], example: str) -> list[tuple[str, str]]:
    pairs = []
    for entry in entries:
        key, _, value = (part.strip() for part in entry.partition("="))
        if not key or not value:
            raise GcdbenchError(f"{flag} needs the form {example}, not '{entry}'.")
        pairs.append((key, value))
    return pairs
