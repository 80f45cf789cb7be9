"""Recording the tensor half of a step once an epoch, and replaying it for the other batches.

A GPU then gets one launch where it would get hundreds. Within an epoch, warm-ups and whatever a
hook has made are constants. The optimisers stay outside, so rates may change at any step.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gcdbench.authoring.method import TrainedMethod, take_logged
from gcdbench.authoring.stage import Batch
from gcdbench.backbones.encoder import cut_of, load_tokens
from gcdbench.backbones.views import StepViews
from gcdbench.errors import GcdbenchError, describe
from gcdbench.runtime.compiling import agree
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.console import notice
from gcdbench.runtime.graphs import CudaRecorder, Function, Recorder, while_recording
from gcdbench.training.step import Figures, tensor_half

PAD_TO = 16  # Rows. Each shape needs a recording of its own.


@dataclass
class _Recording:
    inputs: list[Tensor]
    names: tuple[tuple[str, str], ...]
    replay: Function


class Replayer:
    """It checks itself until a recording has served a second batch, and gives up on any fault."""

    def __init__(
        self, method: TrainedMethod, parameters: list[nn.Parameter], compute: Compute
    ) -> None:
        self.recorder = CudaRecorder(compute.device) if compute.on_gpu else Recorder()
        self.has_given_up = False
        self._method, self._parameters, self._compute = method, parameters, compute
        self._recordings: dict[object, _Recording] = {}
        self._is_trusted, self._cut = False, cut_of(method.encoder)

    def forget(self) -> None:
        self.recorder.rejoin()
        self._recordings.clear()

    def ready(
        self, batch: Batch, reseed: Callable[[], None]
    ) -> Callable[[], tuple[Figures, Sequence[Tensor | None]]] | None:
        """Load the batch, and return what gives its figures and gradients, unless it gave up."""
        if self.has_given_up:
            return None
        if not self._recordings:
            self._cut = cut_of(self._method.encoder)
        inputs = self._load(batch)
        self.recorder.rejoin()  # The last step may still be reading the recording's inputs.
        shapes = (*batch.extra, *(tensor.shape for tensor in inputs))
        try:
            is_new = shapes not in self._recordings
            if is_new:
                self._recordings[shapes] = self._record(batch)
            recording = self._recordings[shapes]
            if not is_new:
                for static, tensor in zip(recording.inputs, inputs, strict=True):
                    static.copy_(tensor)
            if not self._is_trusted:
                self._compare(recording, batch, reseed)
                self._is_trusted = not is_new and self._compute.replay != "strict"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._give_up(describe(error))
            return None
        finally:
            reseed()

        def replay() -> tuple[Figures, Sequence[Tensor | None]]:
            values, *gradients = recording.replay()
            assert values is not None
            return Figures(recording.names, values.clone()), gradients

        return replay

    def _load(self, batch: Batch) -> list[Tensor]:
        """Every tensor that the step reads from its batch."""
        tensors = [batch.labels, batch.positions, *batch.real.values()]
        for value in (batch.views, *batch.extra.values()):
            if isinstance(value, Tensor):
                tensors.append(value)
            elif isinstance(value, StepViews) and len(value):
                tensors.append(load_tokens(self._method.encoder, value, self._cut))
        return tensors

    def _record(self, batch: Batch) -> _Recording:
        """The batch's own tensors become the recording's inputs."""
        for views in (batch.views, *batch.extra.values()):
            if isinstance(views, StepViews):  # Other runs may be sharing these.
                views.tokens.update({cut: tokens.clone() for cut, tokens in views.tokens.items()})
        names: list[tuple[tuple[str, str], ...]] = []
        with self._buffers_kept():
            replay = self.recorder.record(lambda: self._step(batch, names))
        return _Recording(self._load(batch), names[0], replay)

    def _step(self, batch: Batch, names: list[tuple[tuple[str, str], ...]]) -> list[Tensor | None]:
        if (outcome := tensor_half(self._method, batch)) is None:
            raise GcdbenchError("its loss skips a batch, which belongs in the stage's `prepare`")
        loss, figures = outcome
        names.append(figures.names)
        gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        # A fused optimiser needs each gradient laid out like its parameter.
        return [figures.values, *(g if g is None else g.contiguous() for g in gradients)]

    def _compare(self, recording: _Recording, batch: Batch, reseed: Callable[[], None]) -> None:
        outcomes = []
        for step in (lambda: self._step(batch, []), recording.replay):
            reseed()
            with self._buffers_kept(), while_recording():
                values, *gradients = step()
                assert values is not None
                rest = ([g for g in gradients if g is not None], list(self._method.buffers()))
                outcomes.append([values.clone(), *(_flat(tensors) for tensors in rest)])
        tolerance = 1e-2 if self._compute.on_gpu else 1e-5
        has_diverged = not outcomes[0][0].isfinite().all()  # The epoch's end reports that.
        if not has_diverged and not all(
            agree(b, a, tolerance) for a, b in zip(*outcomes, strict=True)
        ):
            raise GcdbenchError("a replayed step gave other values than a plain one")

    @contextmanager
    def _buffers_kept(self) -> Iterator[None]:
        before = [(buffer, buffer.clone()) for buffer in self._method.buffers()]
        try:
            yield
            if list(map(id, self._method.buffers())) != [id(buffer) for buffer, _ in before]:
                raise GcdbenchError("its loss replaces a buffer, and must change it in place")
        finally:
            take_logged(self._method)
            if len(now := list(self._method.buffers())) == len(before):
                for buffer, (_, value) in zip(now, before, strict=True):
                    buffer.detach().copy_(value)

    def _give_up(self, reason: str) -> None:
        if self._compute.replay == "strict":
            raise GcdbenchError(f"It is declared replayable, but {reason}.")
        notice(f"{self._method.name} goes on without replayed steps: {reason}.")
        self.has_given_up = True
        self.forget()


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().float().flatten() for tensor in tensors] or [torch.zeros(1)])
