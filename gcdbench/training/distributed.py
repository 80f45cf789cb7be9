"""Several processes for one run: each takes some of a step's batches, and all step alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed, nn

from gcdbench.errors import GcdbenchError
from gcdbench.runtime.compute import Compute

PATIENCE = timedelta(hours=1)  # For a hung process. A dead one closes its connections at once.


@contextmanager
def process_group(compute: Compute, address: str) -> Iterator[None]:
    if compute.on_gpu:
        torch.cuda.set_device(compute.device.index or 0)
    backend = "cpu:gloo,cuda:nccl" if compute.on_gpu else "gloo"
    distributed.init_process_group(backend, address, PATIENCE, compute.ranks, compute.rank)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def add_up_gradients(parameters: Sequence[nn.Parameter], compute: Compute) -> None:
    """A parameter that no process reached keeps no gradient, so that it does not decay."""
    reached = compute.sum_over_ranks(torch.tensor([float(p.grad is not None) for p in parameters]))
    if not (used := [p for p, count in zip(parameters, reached.tolist(), strict=True) if count]):
        return
    flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in used])
    sums = compute.sum_over_ranks(flat).split([p.numel() for p in used])
    for parameter, gradient in zip(used, sums, strict=True):
        parameter.grad = gradient.view_as(parameter)


def check_same_buffers(method: nn.Module, compute: Compute) -> None:
    """A buffer that a loss changes would need to see every batch in turn."""
    sums = [str(buffer.double().sum().item()) for buffer in method.buffers()]
    if any(theirs != sums for theirs in compute.gather(sums)):
        raise GcdbenchError(
            "Its loss keeps state from batch to batch, so several devices would not give the "
            "result of one. Leave out --devices-per-run."
        )
