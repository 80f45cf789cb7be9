"""`torch.compile` where it works."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gcdbench.runtime.console import notice


def compiled_if_possible(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compiling needs Triton, a C compiler and Python's headers, which a node may lack."""
    compiled: Callable[..., Tensor] | None = None
    failed = False

    def call(*arguments: Any) -> Tensor:
        nonlocal compiled, failed
        if not failed:
            try:
                compiled = compiled or torch.compile(function, dynamic=False)
                return compiled(*arguments)
            except Exception as error:  # An error of the function's own comes again below.
                failed = True
                notice(f"Running uncompiled, since torch.compile failed: {type(error).__name__}.")
        return function(*arguments)

    return call
