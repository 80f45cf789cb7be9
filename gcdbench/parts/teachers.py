"""Teachers that follow a student as a moving average."""

import copy
from typing import TypeVar

import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def frozen_copy(student: Module) -> Module:
    """A copy that no optimiser trains. Keep it on the method, so that it is saved."""
    return copy.deepcopy(student).requires_grad_(False)


@torch.no_grad()
def follow(teacher: nn.Module, student: nn.Module, momentum: float) -> None:
    """Set the teacher's weights to `momentum` of their own plus the rest of the student's."""
    for own, theirs in zip(teacher.parameters(), student.parameters(), strict=True):
        own.lerp_(theirs, 1 - momentum)
    for own_buffer, their_buffer in zip(teacher.buffers(), student.buffers(), strict=True):
        own_buffer.copy_(their_buffer)
