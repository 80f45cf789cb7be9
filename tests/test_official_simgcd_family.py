"""LegoGCD, ProtoGCD and DebGCD against their official programs, with each data set's own settings.

The step is that of test_official_values.py, with two changes. The classifiers lean towards the
classes' centres, so that some rows pass each threshold and others fail. And LegoGCD's prior is
uneven, since an even one has no effect.
"""

import json
from pathlib import Path

import pytest
import torch

import test_official_values as step
from gcdbench.authoring.registry import Registry
from gcdbench.plugin import Setup
from helpers import first_batch
from test_official_values import WIDTH, draw, weight

FILE = Path(__file__).with_name("official") / "simgcd_family.json"
OFFICIAL = json.loads(FILE.read_text("utf-8"))
PRIOR = draw(30, 6).softmax(0)
# The batch's unlabelled images are of classes 3 to 5. Those of 3 and 4 get known prototypes.
STRENGTHS = torch.tensor([0.7, 1.0, 0.5, 0.9, 0.7, 0.7])
LEANING = STRENGTHS[:, None] * draw(0, 6, WIDTH).roll(-2, 0) * WIDTH**-0.5


def leaning_weight(number, shape):
    return weight(number, shape) + (LEANING if shape == LEANING.shape else 0)


def published_settings(name, dataset):
    setup = Setup(dataset, "standard", "paper", "dino", only_new=False, long_tailed=False)
    settings = Registry().find(name)[0].load().defaults(setup)
    return {key: value for key, value in settings.items() if key != "batch_size"}


@pytest.mark.parametrize("name", OFFICIAL)
def test_loss_and_gradients_equal_the_official_ones(name, monkeypatch):
    official, prior = OFFICIAL[name], PRIOR.clone()

    def with_uneven_prior(*arguments, **settings):
        method, batch = first_batch(*arguments, **settings)

        def build():
            type(method).build(method)
            method.prior = prior

        method.build = build
        return method, batch

    settings = published_settings(official["method"], official["dataset"])
    monkeypatch.setitem(step.OFFICIAL, name, official | {"stage": 1, "settings": settings})
    monkeypatch.setattr(step, "weight", leaning_weight)
    monkeypatch.setattr(step, "first_batch", with_uneven_prior)
    step.test_loss_and_gradients_equal_the_official_ones(name, monkeypatch)
    expected = torch.tensor(official.get("prior after the step", PRIOR.tolist()))
    torch.testing.assert_close(prior, expected, rtol=0, atol=1e-7)
