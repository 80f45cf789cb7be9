"""The run command."""

from collections import defaultdict
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from gcdbench import api
from gcdbench.cli.options import as_for_run, emit, key_values
from gcdbench.running.request import Request, comma_list
from gcdbench.runtime.console import notice

_FLAGS = {"settings": "--set", "save": "--save/--no-save"}
_REPEATED = ("settings", "slurm")
_PLAIN_TYPES = (bool, int, int | None, float | None, Path, Path | None)


def run(**options: Any) -> None:
    """Run methods and print their leaderboard.

    Only the runs that are missing from the results folder are done. --dataset, --protocol and
    --backbone take several values too, joined by commas.
    """
    grid: dict[str, list[str]] = defaultdict(list)
    for key, values in key_values("--set", options["settings"] or [], "METHOD.KEY=VALUE"):
        grid[key] += comma_list(values)
    options |= {"settings": grid, "slurm": _sbatch_options(options["slurm"] or []) or None}
    failures = []
    try:
        finished = api.run(**{name: value for name, value in options.items() if value is not None})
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


def _parameter(name: str) -> Parameter:
    """Whatever is not a plain value is taken as text, which the request then reads."""
    field = Request.model_fields[name]
    kind, default = field.annotation, field.default
    if name in _REPEATED:
        kind, default = cast(Any, list[str] | None), None
    elif kind not in _PLAIN_TYPES:
        kind = cast(Any, str | None)
        default = ",".join(map(str, default)) or None if isinstance(default, list) else default
    flags = [_FLAGS[name]] if name in _FLAGS else []
    return Parameter(
        name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if name == "dataset" else default,
        annotation=Annotated[kind, as_for_run(name, *flags)],
    )


# Typer makes the flags from this.
cast(Any, run).__signature__ = Signature(list(map(_parameter, Request.model_fields)))
