"""Saving a run between epochs, so that it can carry on after a kill."""

import io
import pickle
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gcdbench.errors import describe
from gcdbench.results.schema import EpochRecord
from gcdbench.runtime.console import notice
from gcdbench.storage.files import atomic_write
from gcdbench.training.optimisers import Optimisers

MOST_TIME_SHARE = 0.05
BYTES_PER_SECOND = 200e6  # Assumed until a save has been timed.


class Checkpoint:
    """Saves after every epoch, unless epochs are so short that saving would slow the run.

    `place` gives the file. It is asked each time, since a run's name may grow while it runs.
    """

    def __init__(
        self, place: Callable[[], Path] | None, time_share: float = MOST_TIME_SHARE
    ) -> None:
        self._place, self._time_share = place, time_share
        self._path: Path | None = None
        self._last_saved = time.monotonic()
        self._seconds_to_save: float | None = None

    def save_if_due(
        self,
        method: nn.Module,
        optimiser: Optimisers,
        curve: list[EpochRecord],
        seconds: float,
    ) -> None:
        began = time.monotonic()
        assumed = 2 * sum(p.nbytes for p in method.parameters()) / BYTES_PER_SECOND
        is_due = (began - self._last_saved) * self._time_share > (self._seconds_to_save or assumed)
        if not (self._place and is_due):
            return
        state = {
            "method": method.state_dict(),
            "optimiser": optimiser.state_dict(),
            "curve": [record.model_dump() for record in curve],
            "seconds": seconds,
        }
        path, content = self._place(), io.BytesIO()
        torch.save(state, content)
        try:
            with atomic_write(path) as file:
                file.write(_checksum(path, content.getbuffer()))
                file.write(content.getbuffer())
            if path != self._path:
                self.discard()
            self._path = path
        except OSError as error:
            notice(f"Training goes on without a new checkpoint: {describe(error)}")
        self._last_saved = time.monotonic()
        self._seconds_to_save = self._last_saved - began

    def restore(self, method: nn.Module) -> tuple[list[EpochRecord], list[dict[str, Any]], float]:
        """Load the method. Returns the finished epochs, the optimiser's state and the time."""
        if not self._place or not (path := self._place()).is_file():
            return [], [], 0.0
        self._path = path
        try:
            with path.open("rb") as file:
                checksum, content = file.read(4), file.read()
            if checksum != _checksum(path, content):
                raise ValueError("it is damaged")
            state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except (OSError, ValueError, pickle.UnpicklingError):
            notice(f"Training starts afresh, because the checkpoint {path} cannot be read.")
            return [], [], 0.0
        method.load_state_dict(state["method"])
        return [EpochRecord(**e) for e in state["curve"]], state["optimiser"], state["seconds"]

    def discard(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()


def _checksum(path: Path, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4)
