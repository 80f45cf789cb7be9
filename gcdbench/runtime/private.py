"""Every use of torch's private names, behind probes, so that a new torch cannot break a run."""

from contextlib import suppress

import torch
from torch import Tensor, nn

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def cpu_has_bf16() -> bool:
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def onednn_linear(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


def has_onednn_linear() -> bool:
    with suppress(AttributeError, RuntimeError, TypeError):
        one = torch.ones(1, 1, device="cpu", dtype=torch.float32)
        return bool(onednn_linear(one, one, None) == 1)
    return False


def has_hooks(module: nn.Module) -> bool:
    """True also where that cannot be told."""
    return any(getattr(module, table, True) for table in _HOOK_TABLES)


def dispatch_mode() -> type:
    """The base class for seeing each operation that torch runs."""
    from torch.utils._python_dispatch import TorchDispatchMode

    return TorchDispatchMode
