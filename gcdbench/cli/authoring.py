"""The commands for people who write methods: new and check."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gcdbench.authoring.registry import Registry
from gcdbench.cli.options import emit, option
from gcdbench.errors import GcdbenchError, listing
from gcdbench.results.store import misplaced_results
from gcdbench.runtime.console import notice, printable


def new(
    name: Annotated[str, typer.Argument(help="The method's name, such as my-method.")],
    folder: Annotated[Path, option("Where to write the file.")] = Path(),
) -> None:
    """Write a method file that already runs."""
    from gcdbench.authoring.scaffold import write_method

    path = write_method(name, folder)
    emit(f"{path}\n")
    quoted = shlex.quote(str(path))
    notice(f"Next:\n  gcdbench check {quoted}")
    notice(f"  gcdbench run --methods {quoted},ss-kmeans --dataset digits")


def check(
    methods: Annotated[
        list[str] | None, typer.Argument(help="Names or .py files.", metavar="METHOD")
    ] = None,
    results: Annotated[Path | None, option("Validate the result files in this folder.")] = None,
) -> None:
    """Check a method, or a folder of results.

    A method must be repeatable, resumable and blind to hidden labels. It runs offline on tiny
    generated images, in well under a minute.
    """
    if not methods and not results:
        raise GcdbenchError(
            "Name a method or its file, as in `gcdbench check gcd`, or give --results DIR."
        )
    if results:
        if faults := misplaced_results(results):
            raise GcdbenchError(f"{len(faults)} files are not valid results:{listing(faults)}")
        emit(f"The results in {results} are valid.\n")
    passed = [_check_one(wanted) for wanted in methods or []]
    if not all(passed):
        raise typer.Exit(1)


def _check_one(wanted: str) -> bool:
    plugins = Registry().find(wanted)  # A misspelt name is refused before torch loads.
    from gcdbench.running.contract import check_method

    passed = True
    for plugin in plugins:
        emit(f"{printable(plugin.name)}\n")
        for verdict in check_method(plugin.load()):
            emit(
                f"  {verdict.outcome:<8}{verdict.check}{verdict.reason and f': {verdict.reason}'}\n"
            )
            passed &= verdict.outcome != "failed"
    return passed
