"""The `gcdbench` command. Data goes to standard output; progress and notices to standard error."""

import io
import sys
from typing import Annotated

import typer

from gcdbench.cli import (
    authoring,
    discovery,
    housekeeping,
    models,
    plotting,
    reporting,
    running,
    scoring,
)
from gcdbench.errors import describe
from gcdbench.runtime.console import notice

app = typer.Typer(
    epilog="To begin: gcdbench run --dataset digits --methods ss-kmeans,simgcd",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(running.run)
app.command()(running.tune)
app.command()(models.rerun)
app.command()(reporting.table)
app.command()(reporting.compare)
app.command()(plotting.plot)
app.command()(scoring.split)
app.command()(scoring.score)
app.command()(discovery.discover)
app.command()(models.predict)
app.command()(models.export)
app.command("list")(housekeeping.list_names)
app.command()(authoring.new)
app.command()(authoring.check)
app.command()(housekeeping.cache)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gcdbench {version('gcdbench')}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    """Compare category-discovery methods on the same split, with the same scorer."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Whatever the locale, files we write are UTF-8.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="gcdbench")
    except Exception as error:
        notice(f"Error: {describe(error)}", "red")
        sys.exit(1)
