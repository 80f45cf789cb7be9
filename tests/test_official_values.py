"""Each method's loss and gradients against those that its official program gave.

The inputs come from NumPy's RandomState, whose stream never changes. The numbers in
official/ hold for these inputs alone, so the rules that draw them must stay as they are.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers import first_batch, total

OFFICIAL = json.loads((Path(__file__).with_name("official") / "one_step.json").read_bytes())
TOLERANCE = 1e-4
WIDTH = 768


def draw(seed, *shape):
    """Uniform numbers with mean 0 and variance 1."""
    return torch.from_numpy(np.random.RandomState(seed).uniform(-(3**0.5), 3**0.5, shape)).float()


def weight(number, shape):
    """For the method's `number`th parameter."""
    return draw(100 + number, *shape) * (shape[1] ** -0.5 if len(shape) == 2 else 0.1)


def summary(number, gradient):
    """The norm, and the dot product with a seeded direction, which a permutation would change."""
    gradient, direction = gradient.double(), draw(200 + number, *gradient.shape)
    return [gradient.norm().item(), (gradient * direction).sum().item()]


# Two views of 24 images of 6 classes. The first 12 images are of known classes, and 9 have a label.
CLASSES = np.arange(24) % 3 + 3 * (np.arange(24) >= 12)
LABELS = np.where(np.arange(24) < 9, CLASSES, -1)
# With these seeds, rounding cannot tip a ReLU, a neighbour's rank or a distance test.
FEATURES = (
    0.5 * draw(0, 6, WIDTH)[CLASSES] + 0.7 * draw(1, 24, WIDTH) + 0.5 * draw(20, 2, 24, WIDTH)
)
IMAGES = np.random.RandomState(3).permutation(24)[:16]
# What the methods would otherwise draw or cluster: FSGCD's triplets, and SelEx's levels.
# The centres lie about as far apart as the features, so that SelEx's soft targets are not uniform.
TRIPLET_SEED = 4
LEVELS = [
    SimpleNamespace(
        clusters=torch.from_numpy(np.random.RandomState(k).randint(k, size=24)),
        centres=draw(10 + k, k, WIDTH) * scale,
    )
    for k, scale in ((6, 0.95), (2, 1.0))
]


class Encoder(torch.nn.Module):
    width = WIDTH

    def __init__(self):
        super().__init__()
        self.features = torch.nn.Parameter(FEATURES.clone())

    def forward(self, views):
        return self.features[views.numbers, views.images]

    embed = forward


def views(images=None, count=1):
    images = np.arange(24) if images is None else images
    numbers = np.arange(count).repeat(len(images))
    return SimpleNamespace(images=np.tile(images, count), numbers=numbers)


def our_loss(name, stage, epoch, settings):
    """The loss of one seeded step, and the tensors that it trains. Only this knows the harness."""
    method, _ = first_batch(name, "ncd" if name == "uno" else "standard", **settings)
    method.encoder = Encoder()
    method.build()
    heads = {key: p for key, p in method.named_parameters() if not key.startswith("encoder.")}
    for number, parameter in enumerate(heads.values()):
        parameter.data = weight(number, parameter.shape)

    stage, rng = method.stages()[stage - 1], np.random.RandomState(TRIPLET_SEED)
    epoch = SimpleNamespace(
        number=epoch,
        views=views,
        sample=lambda: [IMAGES],
        rng=SimpleNamespace(integers=rng.randint),
    )
    if name == "fsgcd":
        method.labels = LABELS
    if name == "selex":
        method.levels = LEVELS
    elif stage.before_epoch:
        with torch.no_grad():
            stage.before_epoch(epoch)

    images = IMAGES if stage.views == 2 else IMAGES[LABELS[IMAGES] >= 0]
    rows = views(images, stage.views)
    labels = torch.from_numpy(LABELS[rows.images])
    batch = SimpleNamespace(images=images, views=rows, labels=labels, epoch=epoch)
    prepared = stage.prepare(batch) if stage.prepare else {}
    batch.extra = {
        k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in prepared.items()
    }
    batch.real = {"anchors": torch.ones(len(prepared.get("anchors", ())), dtype=torch.bool)}
    batch.positions = torch.from_numpy(rows.images)
    loss = total(stage.loss(batch))
    return loss, {"features": method.encoder.features, **heads}


@pytest.mark.parametrize("name", OFFICIAL)
def test_loss_and_gradients_equal_the_official_ones(name, monkeypatch):
    official = OFFICIAL[name]
    monkeypatch.setattr(torch, "rand", lambda shape, device: draw(TRIPLET_SEED, *shape).abs())
    loss, tensors = our_loss(*(official[key] for key in ("method", "stage", "epoch", "settings")))
    loss.backward()

    expected = official["gradient norm and dot product"]
    assert list(tensors) == list(expected)
    loss_error, errors = abs(loss.item() / official["loss"] - 1), {}
    for number, (key, (norm, dot)) in enumerate(expected.items()):
        # A bias before batch norm has no gradient but rounding, so it needs another scale.
        scale = norm if norm > 1e-6 else expected["features"][0]
        ours = summary(number, tensors[key].grad)
        errors[key] = max(abs(ours[0] - norm), abs(ours[1] - dot)) / scale
    print(f"\n{name}: loss {loss_error:.0e}, gradient {max(errors.values()):.0e}")
    assert loss_error <= TOLERANCE
    assert {key: error for key, error in errors.items() if not error <= TOLERANCE} == {}
