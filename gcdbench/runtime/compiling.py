"""`torch.compile` where it works."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gcdbench.runtime.console import notice

TOLERANCE = 0.05  # Fused kernels round differently, and bf16 has three digits.


def agree(ours: Tensor, plain: Tensor, tolerance: float = TOLERANCE) -> bool:
    return ours.shape == plain.shape and bool(
        (ours.float() - plain.float()).norm() <= tolerance * plain.float().norm() + 1e-6
    )


def compiled_if_possible(
    function: Callable[..., Tensor], dynamic: bool | None = False
) -> Callable[..., Tensor]:
    """For a function without randomness. Its first result is checked against the plain one.

    Compiling needs Triton, a C compiler and Python's headers, which a node may lack.
    """
    chosen: Callable[..., Tensor] | None = None

    def call(*arguments: Any) -> Tensor:
        nonlocal chosen
        if chosen is function:
            return function(*arguments)
        try:
            is_first, chosen = chosen is None, chosen or torch.compile(function, dynamic=dynamic)
            output = chosen(*arguments)
            if not is_first or agree(output.detach(), function(*arguments).detach()):
                return output
            fault = "gave other values"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # An error of the function's own comes again below.
            fault = f"failed with {type(error).__name__}"
        notice(f"Running uncompiled, since torch.compile {fault}.")
        chosen = function
        return function(*arguments)

    return call
