"""What can be known of the GPU path without a GPU."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gcdbench.authoring.registry import Registry
from gcdbench.running.solve import Attendance, solve
from gcdbench.runtime.clock import Clock
from gcdbench.runtime.compute import choose_compute
from helpers import tiny_job, tiny_problem, tiny_store

FROZEN = ("kmeans", "ss-kmeans", "graph-gcd")
BF16 = choose_compute("cpu", "bf16")


class Waits(TorchDispatchMode):
    """Records the operations whose result the host has to wait for."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        by_mask = (
            "aten.index" in str(operation)
            and isinstance(arguments[1], list | tuple)
            and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        )
        shaped_by_data = (
            torch.Tag.dynamic_output_shape in operation.tags and "aten.index" not in str(operation)
        )
        if by_mask or shaped_by_data or torch.Tag.data_dependent_output in operation.tags:
            self.seen.append(operation)
        return operation(*arguments, **options or {})


class Copies(TorchFunctionMode):
    """Records copies to the host. On a CPU they are no operation, so `Waits` cannot see them."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        to_host = function is torch.Tensor.to and "cpu" in (*arguments, *(options or {}).values())
        is_copy = to_host or function.__name__ in ("cpu", "numpy", "tolist", "__array__")
        if is_copy and arguments[0].dtype != torch.uint8:  # Pixels start on the host.
            self.seen.append(function)
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[x > 0],
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.cpu(),
        lambda x: x.to("cpu"),
        lambda x: x.numpy(),
        lambda x: x.tolist(),
    ],
)
def test_the_detectors_see_a_wait(read):
    with Waits() as waits, Copies() as copies:
        read(torch.arange(3))
    assert waits.seen or copies.seen


@pytest.mark.parametrize("name", sorted(set(Registry().names) - {*FROZEN, "uno"}))
def test_no_training_step_waits_for_the_device(name):
    job = tiny_job(name, tiny_problem(compute=BF16), batch_size=10, epochs=2)
    steps = solve(job, job.new_context(), Attendance(), Clock())
    while next(steps) != (-1, 0, 0):
        pass
    with Waits() as waits, Copies() as copies:
        assert next(steps) == (-1, 0, 1)
    steps.close()
    assert waits.seen + copies.seen == []


def test_the_trunk_compiles_as_one_graph():
    trunk, pixels = tiny_store(BF16).trunk, torch.randn(4, 3, 16, 16)
    arguments = trunk.model, pixels, trunk.shape.cut(2)
    compiled = torch.compile(trunk.forward, fullgraph=True, backend="eager")
    with torch.no_grad(), BF16.autocast():
        assert torch.equal(compiled(*arguments), trunk.forward(*arguments))
