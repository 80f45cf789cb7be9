"""The two halves of a step. The host's makes a batch, and the tensor half makes a loss of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcdbench.authoring.context import Context
from gcdbench.authoring.method import TrainedMethod, take_logged
from gcdbench.authoring.stage import Batch, Draw
from gcdbench.backbones.views import StepViews, Views
from gcdbench.errors import GcdbenchError

LOSS, TERM, LOGGED = ("loss", ""), "terms", "logged"


class Figures(NamedTuple):
    """A step's numbers, still on the device. A name is a kind, and the method's word for it."""

    names: tuple[tuple[str, str], ...]
    values: Tensor


def host_half(draw: Draw, context: Context, pad_to: int = 1) -> Batch | None:
    """What `prepare` gives is padded to a multiple of `pad_to`, unless it has a row a view."""
    prepare = draw.epoch.stage.prepare
    if (prepared := prepare(draw) if prepare else {}) is None:
        return None
    extra: dict[str, Any] = {}
    real = {}
    for name, value in prepared.items():
        if isinstance(value, Tensor) and value.shape[:1] == (len(draw.views),):
            extra[name] = value.to(context.compute.device)
            real[name] = context.upload(np.ones(len(value), bool))
            continue
        if not isinstance(value, Views | np.ndarray) or getattr(value, "ndim", 1) == 0:
            raise GcdbenchError(
                f"`prepare` must give Views or NumPy arrays of rows. '{name}' is neither."
            )
        rows = np.arange(len(value) + -len(value) % pad_to * (len(value) != len(draw.views)))
        padded = value[rows * (rows < len(value))]
        extra[name] = StepViews.of(padded) if isinstance(padded, Views) else context.upload(padded)
        real[name] = context.upload(rows < len(value))
    images = draw.views.images
    labels, positions = context.upload(np.stack([context.labels[images], images]))
    views = StepViews.of(draw.views)
    return Batch(draw.images, views, labels, draw.epoch, draw.step, positions, extra, real)


def tensor_half(method: TrainedMethod, batch: Batch) -> tuple[Tensor, Figures] | None:
    answer = batch.epoch.stage.loss(batch)
    logged = take_logged(method)
    if answer is None:
        return None
    terms = answer if isinstance(answer, Mapping) else {}
    parts = list(terms.values()) if terms else [answer]
    tensors = [part for part in parts if isinstance(part, Tensor) and part.numel() == 1]
    if len(tensors) < len(parts):
        raise GcdbenchError("A loss, and each of its named terms, must be a tensor of one number.")
    loss = sum(tensors[1:], tensors[0])
    named = [(LOSS, loss), *(((TERM, name), term) for name, term in terms.items())]
    return loss, figures(
        [*named, *(((LOGGED, name), value) for name, value in logged)], loss.device
    )


def figures(named: list[tuple[tuple[str, str], Any]], device: torch.device) -> Figures:
    values = [
        value.detach().float().mean().to(device)
        if isinstance(value, Tensor)
        else torch.full((), float(value), device=device)
        for _, value in named
    ]
    return Figures(tuple(name for name, _ in named), torch.stack(values))
