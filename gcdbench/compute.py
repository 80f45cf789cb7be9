"""Where a run computes, and in which precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from gcdbench.errors import GcdbenchError, unknown

PRECISIONS = ("auto", "fp32", "bf16")


@dataclass(frozen=True)
class Compute:
    device: torch.device
    precision: str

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
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make a GPU the current one, so that seeds reach it. On a CPU, stop threads from racing
        to add up the gradient of `x[rows]`, which would round differently each time."""
        if self.on_gpu:
            with torch.cuda.device(self.device):
                yield
            return
        before = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode(before or "warn")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        try:
            yield
        finally:
            torch.set_deterministic_debug_mode(before)

    def pin(self, tensor: Tensor) -> Tensor:
        if not self.on_gpu:
            return tensor
        with torch.cuda.device(self.device):  # A loader thread would otherwise wake the first GPU.
            return tensor.pin_memory()

    def upload(self, tensor: Tensor) -> Tensor:
        """Copy from the host without making it wait for the GPU."""
        return self.pin(tensor).to(self.device, non_blocking=self.on_gpu)


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """`auto` takes a CUDA GPU if there is one, and bf16 where the hardware has it natively."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if device not in available:
        raise GcdbenchError(f"No device '{device}' here. Choose from: {', '.join(available)}.")
    chosen = torch.device(device)
    if precision == "auto":
        precision = "bf16" if _has_native_bf16(chosen) else "fp32"
    return Compute(chosen, precision)


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it hands each back to the kernel, and faulting the
    pages in again costs a quarter of a forward pass on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # Parameter numbers from malloc.h.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**30)
