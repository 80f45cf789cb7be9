"""Recording a function's tensor operations, to run them again without its Python code.

A recording reads the very tensors that it read the first time, so new inputs are copied into those.
Numbers, branches and host arrays stay as they were.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from gcdbench.errors import GcdbenchError
from gcdbench.runtime import private

Function = Callable[[], Sequence[Tensor | None]]
_recording = ContextVar("recording", default=False)


def is_recording() -> bool:
    return _recording.get()


@contextmanager
def while_recording() -> Iterator[None]:
    token = _recording.set(True)
    try:
        yield
    finally:
        _recording.reset(token)


class Recorder:
    """Records on any device, with the rules of a CUDA graph but none of its speed. It lets `check`
    and the tests try on a CPU what a GPU will do."""

    def record(self, function: Function) -> Function:
        """Recording may or may not run the function's effects."""
        calls: list[tuple[Any, Any, Any, Any]] = []

        class Listener(private.dispatch_mode()):  # type: ignore[misc]
            def __torch_dispatch__(
                self, operation: Any, types: Any, arguments: Any = (), options: Any = None
            ) -> Any:
                if _waits(operation, arguments):
                    raise GcdbenchError(f"its step makes the host wait for {operation}")
                output = operation(*arguments, **options or {})
                calls.append((operation, arguments, options or {}, output))
                return output

        with while_recording(), Listener():
            outputs = function()

        def replay() -> list[Tensor | None]:
            latest: dict[int, Tensor] = {}

            def current(value: Any) -> Any:
                if isinstance(value, list | tuple):
                    return [current(each) for each in value]
                return latest.get(id(value), value)

            with torch.no_grad():
                for operation, arguments, options, first in calls:
                    again = operation(
                        *current(arguments), **{k: current(v) for k, v in options.items()}
                    )
                    latest |= zip(map(id, _tensors(first)), _tensors(again), strict=True)
            return [None if output is None else current(output) for output in outputs]

        return replay

    def apart(self) -> AbstractContextManager[object]:
        """Surrounds work that may overlap with other runs', once the work before it is done."""
        return nullcontext()

    def rejoin(self) -> None:
        """Make later work wait for what was done apart."""


class CudaRecorder(Recorder):
    """CUDA graphs on a stream of their own, so that several runs' small kernels overlap."""

    def __init__(self, device: torch.device) -> None:
        self._generator = torch.cuda.default_generators[device.index or torch.cuda.current_device()]
        self._stream, self._may_overlap = torch.cuda.Stream(device), True
        self._latest: torch.cuda.CUDAGraph | None = None  # Its memory serves the next one too.

    def record(self, function: Function) -> Function:
        graph, offset = torch.cuda.CUDAGraph(), self._generator.get_offset()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), while_recording():
            if not self._latest:
                function()  # A library's first call sets up memory, which cannot be recorded.
                # All graphs read their random state from one place.
                self._may_overlap = self._generator.get_offset() == offset
            # Loader threads go on pinning memory meanwhile.
            pool = self._latest.pool() if self._latest else None
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                with _waits_refused():
                    outputs = function()
            finally:
                graph.capture_end()
        self._latest = graph
        self.rejoin()

        def replay() -> Sequence[Tensor | None]:
            graph.replay()
            return outputs

        return replay

    def apart(self) -> AbstractContextManager[object]:
        if not self._may_overlap:
            return nullcontext()
        self._stream.wait_stream(torch.cuda.current_stream())
        return torch.cuda.stream(self._stream)

    def rejoin(self) -> None:
        torch.cuda.current_stream().wait_stream(self._stream)


@contextmanager
def _waits_refused() -> Iterator[None]:
    """A wait that reached CUDA would void the recording, and leave torch's generator unusable."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _tensors(value: object) -> list[Tensor]:
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if isinstance(each, Tensor)]


def _waits(operation: Any, arguments: Sequence[Any]) -> bool:
    """Whether the operation's value or shape depends on data that the host would have to read."""
    if str(operation).startswith(("aten.index.", "aten.index_put")):
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    by_data = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return not by_data.isdisjoint(operation.tags)
