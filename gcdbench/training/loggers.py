"""Sending a run's curves to TensorBoard or to Weights & Biases."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from gcdbench.errors import GcdbenchError, describe, unknown
from gcdbench.results.schema import Accuracy, EpochRecord, Result, Run
from gcdbench.results.store import keep_out_of_git
from gcdbench.runtime.console import notice

Write = Callable[[dict[str, float], int], None]


def check_installed(names: Sequence[str]) -> None:
    for name in names:
        if name not in _OPENERS:
            raise unknown("logger", name, _OPENERS)
        if not ((spec := find_spec(name)) and spec.origin):  # A folder of logs has no origin.
            raise GcdbenchError(f"--log {name} needs its library: pip install {name}")


class Loggers(ExitStack):
    """A logger that fails is dropped with a notice, and the run goes on."""

    def __init__(self, names: Sequence[str], run: Run, label: str, folder: Path) -> None:
        super().__init__()
        self._unopened, self._about = list(names), (run, label, folder)
        self._writers: dict[str, Write] = {}
        self._sent = 0

    def epochs(self, curve: Sequence[EpochRecord]) -> None:
        for record in curve[self._sent :]:
            values = {} if record.loss is None else {"loss": record.loss}
            values |= {f"loss/{name}": value for name, value in record.terms.items()}
            self._sent += 1
            self._write(values | record.logged | _scores("epoch", record.accuracy), self._sent)

    def result(self, result: Result) -> None:
        self.epochs(result.curve)
        self._write(result.logged | _scores("final", result.metrics.standard), self._sent + 1)

    def _write(self, values: dict[str, float], epoch: int) -> None:
        for name in [*self._writers, *self._unopened]:
            try:
                if name in self._unopened:
                    self._unopened.remove(name)
                    keep_out_of_git(self._about[2])
                    self._writers[name] = _OPENERS[name](self, *self._about)
                self._writers[name](values, epoch)
            except Exception as error:
                self._writers.pop(name, None)
                notice(f"The run goes on without --log {name}: {describe(error)}", "yellow")


def _scores(prefix: str, accuracy: Accuracy | None) -> dict[str, float]:
    return {
        f"{prefix}/{name.upper()}": value for name, value in accuracy or () if value is not None
    }


def _tensorboard(stack: ExitStack, run: Run, label: str, folder: Path) -> Write:
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run sends its whole curve again, which then replaces the earlier one.
    writer = stack.enter_context(SummaryWriter(folder / "tensorboard", purge_step=0, flush_secs=10))

    def write(values: dict[str, float], epoch: int) -> None:
        for name, value in values.items():
            writer.add_scalar(name, value, epoch)

    return write


def _wandb(stack: ExitStack, run: Run, label: str, folder: Path) -> Write:
    import wandb

    session = wandb.init(
        project=os.environ.get("WANDB_PROJECT", "gcdbench"),
        name=label,
        group=run.data.dataset,
        config=run.model_dump(mode="json"),
        dir=folder,
        reinit="create_new",  # Several runs may train side by side.
        settings=wandb.Settings(console="off", quiet=True),
    )
    stack.callback(session.finish)
    return lambda values, epoch: session.log(values, step=epoch)


_OPENERS = {"tensorboard": _tensorboard, "wandb": _wandb}
