"""Twins: runs that differ only in what their method reads after training, and so train once."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gcdbench.errors import GcdbenchError
from gcdbench.results.schema import Result, Run
from gcdbench.results.store import read_result
from gcdbench.running.job import CAPTIONS, Job
from gcdbench.running.naming import run_of
from gcdbench.running.solve import Training
from gcdbench.training.saved_model import SavedModel


def stored_training(job: Job, results: Path) -> Training | None:
    """That of a twin whose model is saved and sound."""
    for result in _stored_twins(job, results):
        if result.cost and (seconds := result.cost.training_seconds) is not None:
            with suppress(GcdbenchError):
                state = SavedModel.load(result.run.local_files(results), result.run.id).state
                return Training(state, result.curve, seconds)
    return None


def _stored_twins(job: Job, results: Path) -> Iterator[Result]:
    if not (later := job.read_after_training):
        return
    own = (run := run_of(job)).path(results)
    for path in sorted(own.parent.glob(own.name.replace(run.id, "*"))):
        with suppress(GcdbenchError):
            result = read_result(path)
            # A run that is done again is meant to train again.
            if path != own and _as_trained(result.run, later) == _as_trained(run, later):
                yield result


def _as_trained(run: Run, later: tuple[str, ...]) -> str:
    settings = {key: value for key, value in run.settings.items() if key not in later}
    captions = None if CAPTIONS in later else run.captions
    return run.model_copy(update={"settings": settings, "captions": captions}).id
