"""Matrix products at the processor's speed.

PyTorch sends fp32 products to MKL, which leaves half of a recent AMD core idle. Its other library,
oneDNN, does not, and gives the same fp32 arithmetic. On Intel's own processors MKL is the faster.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gcdbench.runtime import private
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.process import processor_name

_ONEDNN_PAYS = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in processor_name()
    and private.has_onednn_linear()
)
_SMALLEST_WORTHWHILE = 10**8  # Multiplications; oneDNN compiles a kernel for each new shape.


def inner(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b.T + bias, for a of [..., D] and b of [M, D]. Differentiable."""
    if (
        _ONEDNN_PAYS
        and a.is_cpu
        and a.dtype == torch.float32
        and a.numel() * len(b) >= _SMALLEST_WORTHWHILE
        and not torch.is_autocast_enabled("cpu")
    ):
        return _OneDnnLinear.apply(a.reshape(-1, a.shape[-1]), b, bias).unflatten(0, a.shape[:-1])
    return F.linear(a, b, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        # A frozen layer does not need its input again, and keeping it would double the memory.
        ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b)
        dense = b if b.is_contiguous() or b.T.is_contiguous() else b.contiguous()
        return private.onednn_linear(a.contiguous(), dense, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        need_a, need_b, need_bias = ctx.needs_input_grad
        return (
            inner(grad, b.T) if need_a else None,
            inner(grad.T, a.T) if need_b else None,
            grad.sum(0) if need_bias else None,
        )


class FastLinear(nn.Linear):
    """A linear layer that multiplies in the run's precision. Outside autocast it returns fp32."""

    compute: Compute
    fixed_weight: Tensor | None = None  # Already converted, for a layer that can never change.

    def forward(self, input: Tensor) -> Tensor:
        dtype = self.compute.dtype
        weight = self.weight.to(dtype) if self.fixed_weight is None else self.fixed_weight
        output = inner(input.to(dtype), weight, None if self.bias is None else self.bias.to(dtype))
        return output if torch.is_autocast_enabled(input.device.type) else output.float()


def speed_up(module: nn.Module, compute: Compute, fixed: bool = False) -> None:
    """Turn every plain linear layer of `module` into a `FastLinear`, in place."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = FastLinear
        if isinstance(layer, FastLinear):
            layer.compute = compute
            layer.fixed_weight = layer.weight.detach().to(compute.dtype) if fixed else None
