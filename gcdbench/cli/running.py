"""The commands that take the options of a run: run and tune."""

from collections import defaultdict
from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from gcdbench import api
from gcdbench.cli.options import as_for_run, emit, key_values, option
from gcdbench.running.request import Request, comma_list
from gcdbench.runtime.console import notice

_FLAGS = {"settings": "--set"} | {
    name: f"--{name}/--no-{name}" for name in ("save", "curve", "test")
}
_REPEATED = ("settings", "slurm")
_PLAIN_TYPES = (bool, int, int | None, float | None, Path, Path | None)


def run(context: typer.Context, **options: Any) -> None:
    """Run methods and print their leaderboard.

    Only the runs that are missing from the results folder are done. --dataset, --protocol and
    --backbone take several values too, joined by commas.
    """
    _carry_out(api.run, context, options)


def tune(context: typer.Context, **options: Any) -> None:
    """Choose settings without hidden labels, and run the winner.

    Each grid that --set gives runs under the validation protocol, which is built from the labelled
    images alone. Only each method's best then runs under --protocol.
    """
    _carry_out(api.tune, context, options)


def _carry_out(
    call: Callable[..., api.Results], context: typer.Context, options: dict[str, Any]
) -> None:
    if not (options["dataset"] or options["config"]):
        context.fail("Missing option '--dataset', or an experiment file with '--config'.")
    grid: dict[str, list[str]] = defaultdict(list)
    for key, values in key_values("--set", options["settings"] or [], "METHOD.KEY=VALUE"):
        grid[key] += comma_list(values)
    options |= {"settings": grid, "slurm": _sbatch_options(options["slurm"] or []) or None}
    failures = []
    try:
        finished = call(**{name: options[name] for name in options if _is_given(context, name)})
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


def _is_given(context: typer.Context, name: str) -> bool:
    """A flag's default must not override an experiment file."""
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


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
        default=None if name == "dataset" else default,
        annotation=Annotated[kind, as_for_run(name, *flags)],
    )


_Config = Annotated[Path | None, option("A TOML file of these options, which flags override.")]
# Typer makes the flags from this.
cast(Any, run).__signature__ = cast(Any, tune).__signature__ = Signature(
    [
        Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
        Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=_Config),
        *map(_parameter, Request.model_fields),
    ]
)
