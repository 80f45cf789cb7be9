"""Which runs followed a recipe that a later version of a built-in method has replaced."""

from collections.abc import Callable, Sequence

from gcdbench.provenance.released import method_versions
from gcdbench.results.schema import Run


def earlier_recipes(runs: Sequence[Run]) -> Callable[[Run], str | None]:
    """From a run to what has been replaced, in words: its own recipe, or that of the one among
    `runs` whose weights or features it took."""
    versions, starts = method_versions(), {}
    if any(run.start for run in runs):
        starts = {run.model_copy(update={"seed": 0}).id: run for run in runs}

    def replaced(run: Run) -> str | None:
        # A run that clusters another's features has both names, and its own version.
        name, version = run.method.rpartition(" + ")[2], run.method_version
        if not run.external and version < versions.get(name, version):
            return f"{name} version {versions[name]} has replaced this version {version}"
        return replaced(starts[run.start]) if run.start in starts else None

    return replaced
