"""Where a run computes, and in which precision."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor

from gcdbench.errors import GcdbenchError, unknown
from gcdbench.runtime import private

PRECISIONS = ("auto", "fp32", "bf16")
_OLDER_TORCH = "run `pip install torch==2.9.1 torchvision==0.24.1`, which is built for CUDA 12"
T = TypeVar("T")


@dataclass(frozen=True)
class Compute:
    device: torch.device
    precision: str
    rank: int = 0  # Of this process, among the `ranks` that share each run.
    ranks: int = 1
    replay: Literal["off", "on", "strict"] = "off"  # Strict checks every step, and raises.

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def cache_dtype(self) -> torch.dtype:
        """The half-size type that cached tokens are rounded to."""
        return torch.bfloat16 if self.precision == "bf16" else torch.float16

    def autocast(self) -> AbstractContextManager[object]:
        enabled = self.precision == "bf16"
        # A replayed step must convert the weights anew, and not read an earlier conversion.
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def in_shares(self, count: int, piece_rows: int) -> list[slice]:
        """This process's pieces of `count` rows."""
        starts = range(self.rank * piece_rows, count, self.ranks * piece_rows)
        return [slice(start, min(start + piece_rows, count)) for start in starts]

    def gather(self, value: T) -> list[T]:
        """Every process's value, which waits until all have come this far."""
        values = [value] * self.ranks
        if self.ranks > 1:
            torch.distributed.all_gather_object(values, value)
        return values

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        if self.ranks > 1:
            torch.distributed.all_reduce(tensor)
        return tensor

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make a GPU the current one, so that seeds reach it. On a CPU, stop threads from racing
        to add up the gradient of `x[rows]`, which would round differently each time."""
        if self.on_gpu:
            with torch.cuda.device(self.device):
                yield
            return
        before, flags = torch.get_deterministic_debug_mode(), cast(Any, torch.utils.deterministic)
        fills, flags.fill_uninitialized_memory = flags.fill_uninitialized_memory, False
        torch.set_deterministic_debug_mode(before or "warn")
        try:
            yield
        finally:
            torch.set_deterministic_debug_mode(before)
            flags.fill_uninitialized_memory = fills

    def pin(self, tensor: Tensor) -> Tensor:
        if not self.on_gpu:
            return tensor
        with torch.cuda.device(self.device):  # A loader thread would otherwise wake the first GPU.
            return tensor.pin_memory()

    def staging(self, *size: int) -> Tensor:
        """Unset bytes on the host, from where a GPU can fetch them by itself."""
        with torch.cuda.device(self.device) if self.on_gpu else nullcontext():
            return torch.empty(size, dtype=torch.uint8, pin_memory=self.on_gpu)

    def upload(self, tensor: Tensor) -> Tensor:
        """Copy from the host without making it wait for the GPU."""
        return self.pin(tensor).to(self.device, non_blocking=self.on_gpu)


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """`auto` takes a CUDA GPU if there is one, and bf16 where the hardware has it natively."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if device == "auto":
        device = _auto_device()
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if device not in available:
        reason = f": {_why_no_gpu()}" if device.startswith("cuda") and not gpus else ""
        raise GcdbenchError(
            f"No device '{device}' here{reason}. Choose from: {', '.join(available)}."
        )
    chosen = torch.device(device)
    if chosen.type == "cuda":
        _check_usable(chosen)
    if precision == "auto":
        precision = "bf16" if _has_native_bf16(chosen) else "fp32"
    return Compute(chosen, precision, replay="on" if chosen.type == "cuda" else "off")


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return private.cpu_has_bf16()


def _auto_device() -> str:
    if torch.cuda.device_count():
        return "cuda"
    if any(os.environ.get(name, "0") != "0" for name in ("SLURM_GPUS_ON_NODE", "SLURM_GPUS")):
        raise GcdbenchError(
            f"Slurm gave this job a GPU, but {_why_no_gpu()}, or give --device cpu."
        )
    return "cpu"


def _why_no_gpu() -> str:
    if not torch.backends.cuda.is_built():
        return "this torch has no CUDA. Run `pip install --force-reinstall torch torchvision`"
    return "torch sees none. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES on this machine"


def _check_usable(device: torch.device) -> None:
    """The driver lists a GPU even where this build of torch cannot run on it."""
    with warnings.catch_warnings(action="ignore"):  # torch's own advice would be a second message.
        if not torch.cuda.is_available():
            fault, mend = f"its driver cannot start CUDA {torch.version.cuda}", _OLDER_TORCH
        elif _has_kernels(capability := torch.cuda.get_device_capability(device)):
            return
        else:
            fault = f"it has no kernels for compute capability {capability[0]}.{capability[1]}"
            mend = _OLDER_TORCH if capability >= (7, 0) else "install a CUDA 12.6 build of torch"
            if capability > (9, 0):
                mend = "run `pip install --upgrade torch torchvision`"
    raise GcdbenchError(
        f"torch {torch.__version__} cannot use the GPU here: {fault}. To mend it, {mend}. "
        "To do without the GPU, give --device cpu."
    )


def _has_kernels(capability: tuple[int, int]) -> bool:
    """A binary serves its own generation from its minor version up, and PTX all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )
