"""The commands that read results: table and compare."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gcdbench import api, report
from gcdbench.cli.options import Output, ResultsPath, emit, option
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import notice

Datasets = Annotated[list[str] | None, option("Only these data sets.", metavar="A,B")]
Protocols = Annotated[list[str] | None, option("Only these protocols.", metavar="A,B")]
Presets = Annotated[list[str] | None, option("Only these presets.", metavar="A,B")]
Backbones = Annotated[list[str] | None, option("Only these backbones.", metavar="A,B")]
Methods = Annotated[
    list[str] | None, option("Only these methods or rows.", "--methods", "--method", metavar="A,B")
]
Board = Annotated[
    str, option("Only tables with this in their title, such as 'true K'.", metavar="TEXT")
]
Metric = Annotated[
    str,
    option("standard, balanced, two-matchings, pinned, nmi, ari or clustering.", metavar="NAME"),
]


def table(
    results: ResultsPath = Path("results"),
    format: Annotated[
        str, option("rich, markdown, latex, csv, json or html.", metavar="NAME")
    ] = "rich",
    output: Output = None,
    dataset: Datasets = None,
    protocol: Protocols = None,
    preset: Presets = None,
    backbone: Backbones = None,
    methods: Methods = None,
    board: Board = "",
    metric: Metric = "standard",
    oracle: Annotated[
        bool, option("Add each run's best-NEW epoch, picked with the hidden labels.", "--oracle")
    ] = False,
    published: Annotated[
        bool, option("Add the figures that papers report.", "--published")
    ] = False,
    all_engines: Annotated[
        bool, option("Add earlier releases' results that newer ones replaced.", "--all-engines")
    ] = False,
    row: Annotated[
        list[str] | None,
        option(
            "Show this row, as in 'simgcd lr=0.05 as Ours'. Repeat it, in the order you want.",
            metavar="'ROW[ as NAME]'",
        ),
    ] = None,
    highlight: Annotated[list[str] | None, option("Highlight this row.", metavar="ROW")] = None,
    mean: Annotated[bool, option("Add the mean over the data sets.", "--mean")] = False,
    ablation: Annotated[
        bool, option("Give each setting that varies a column, with ticks.", "--ablation")
    ] = False,
    column: Annotated[
        list[str] | None,
        option("Place and rename a setting of the ablation.", metavar="'KEY[ as NAME]'"),
    ] = None,
    compact: Annotated[
        bool, option("Leave out Px, Steps, Seeds, Time and the splits' sizes.", "--compact")
    ] = False,
    no_spread: Annotated[
        bool, option("Leave out the deviation over seeds.", "--no-spread")
    ] = False,
    caption: Annotated[str, option("The table's caption.", metavar="TEXT")] = "",
    label: Annotated[str, option("The LaTeX label, such as tab:main.", metavar="NAME")] = "",
) -> None:
    """Print the leaderboard, or a table for a paper."""
    options = report.Options(
        datasets=dataset or (),
        protocols=protocol or (),
        presets=preset or (),
        backbones=backbone or (),
        methods=methods or (),
        metric=metric,
        oracle=oracle,
        published=published,
        all_engines=all_engines,
        local_files=results.expanduser(),
        board=board,
        rows=row or (),
        highlight=highlight or (),
        mean=mean,
        ablation=ablation,
        columns=column or (),
        compact=compact,
        no_spread=no_spread,
        caption=caption,
        label=label,
    )
    with loaded(results, may_be_absent=published) as found:
        entries = report.select_entries(found, options)
        text = report.write(entries, format, options)
    if not entries:
        reason = f"There are no results in {results} yet. Try: gcdbench run --dataset digits"
        reason = "No result passes all of these filters." if found or published else reason
        if output:
            raise GcdbenchError(f"Nothing was written to {output}. {reason}")
        notice(reason)
    emit(text, output)


def compare(
    first: Annotated[str, typer.Argument(help="A row's name, such as simgcd or 'simgcd lr=0.05'.")],
    second: Annotated[str, typer.Argument(help="The row to compare it with.")],
    results: ResultsPath = Path("results"),
    dataset: Datasets = None,
    protocol: Protocols = None,
    preset: Presets = None,
    backbone: Backbones = None,
    metric: Metric = "standard",
) -> None:
    """Say whether one method beats another, or only by noise.

    The difference is paired over the seeds that both have run, with a 95% interval.
    """
    from gcdbench.report.compare import compare as paired

    options = report.Options(
        datasets=dataset or (),
        protocols=protocol or (),
        presets=preset or (),
        backbones=backbone or (),
        metric=metric,
    )
    with loaded(results) as found:
        emit(paired(found, first, second, options))


@contextmanager
def loaded(results: Path, may_be_absent: bool = False) -> Iterator[api.Results]:
    if not may_be_absent and not results.expanduser().is_dir():
        raise GcdbenchError(
            f"There is no folder {results}. Run something first, or give --results DIR."
        )
    found = api.load_results(results)
    gc.freeze()  # They stay until the command ends, so no collection needs to search them.
    try:
        yield found
    finally:
        gc.unfreeze()
