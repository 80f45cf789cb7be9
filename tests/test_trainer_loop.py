"""The trainer against a plain, obvious PyTorch loop."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from gcdbench.plugin import TrainedMethod, TrainingSettings, sgd
from helpers import solved, tiny_job

EPOCHS, LR, FINAL_SHARE, WEIGHT_DECAY = 4, 0.05, 0.1, 0.02


class SpySettings(TrainingSettings):
    decay_vectors: bool = True


class Spy(TrainedMethod):
    """Keeps its start and its batches. Batch norm makes the mode show in every value."""

    name = "spy"
    settings: SpySettings

    def build(self):
        self.head = nn.Sequential(nn.Linear(self.encoder.width, 8, False), nn.BatchNorm1d(8))
        self.seen = {"epochs": [], "modes": set(), "start": copy.deepcopy(self.state_dict())}

    def stages(self):
        s = self.settings
        optimiser = sgd(s.weight_decay, s.decay_vectors)
        return [self.stage(optimiser=optimiser, before_epoch=self.hook)]

    def note(self, place):
        modes = {module.training for module in self.modules()}
        self.seen["modes"].add((place, *modes, torch.is_grad_enabled()))

    def hook(self, epoch):
        self.note("hook")
        self.seen["epochs"].append([])

    def loss(self, batch):
        self.note("loss")
        self.seen["epochs"][-1].append(batch)
        return self.objective(batch)

    def objective(self, batch):
        return (self.head(self.encoder(batch.views)) - batch.labels[:, None]).square().mean()

    def assign(self):
        self.note("assign")
        return self.head(self.encoder.embed()).argmax(1)


def plain_loop(model, epochs, batches_per_step, decay_vectors):
    groups = [
        {"params": [p], "weight_decay": WEIGHT_DECAY if decay_vectors or p.ndim > 1 else 0}
        for p in model.parameters()
    ]
    optimiser = torch.optim.SGD(groups, lr=LR, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS, LR * FINAL_SHARE)
    model.train()
    curve = []
    for batches in epochs:
        losses = []
        for start in range(0, len(batches), batches_per_step):
            step = [model.objective(batch) for batch in batches[start : start + batches_per_step]]
            optimiser.zero_grad()
            torch.stack(step).mean().backward()
            optimiser.step()
            losses += [loss.item() for loss in step]
        schedule.step()
        curve.append(sum(losses) / len(losses))
    return curve


@pytest.mark.parametrize("curve", [False, True])
@pytest.mark.parametrize(("batches_per_step", "decay_vectors"), [(1, True), (2, False), (5, True)])
def test_the_trainer_equals_a_plain_loop(batches_per_step, decay_vectors, curve):
    job = tiny_job(
        Spy,
        curve=curve,
        epochs=EPOCHS,
        batch_size=12,
        lr=LR,
        final_lr_share=FINAL_SHARE,
        weight_decay=WEIGHT_DECAY,
        batches_per_step=batches_per_step,
        decay_vectors=decay_vectors,
    )
    [solution] = solved(job)
    method = solution.method
    trained, epochs = copy.deepcopy(method.state_dict()), method.seen["epochs"]
    assert [len(batches) for batches in epochs] == [5] * EPOCHS
    assert method.seen["modes"] == {
        ("hook", False, False),
        ("loss", True, True),
        ("assign", False, False),
    }

    method.load_state_dict(method.seen["start"])
    expected = plain_loop(method, epochs, batches_per_step, decay_vectors)
    assert [epoch.loss for epoch in solution.curve] == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(trained, method.state_dict(), rtol=1e-3, atol=2e-5)


class TwoRates(Spy):
    def stages(self):
        return [self.stage(optimiser=self.make, before_epoch=self.hook, after_step=self.read)]

    def make(self, parameters):
        groups = [
            {"params": self.encoder.parameters(), "lr": 0.001},
            {"params": self.head.parameters(), "lr": 0.02},
        ]
        self.optimiser, self.rates = torch.optim.SGD(groups), []
        return self.optimiser

    def read(self, draw):
        self.rates += [group["lr"] for group in self.optimiser.param_groups]


def test_groups_keep_their_own_rates_through_the_schedule():
    [solution] = solved(tiny_job(TwoRates, epochs=2, final_lr_share=0))
    assert solution.method.rates == pytest.approx([0.001, 0.02, 0.0005, 0.01])


class SamplesWhatItFound(Spy):
    def stages(self):
        return [self.stage(before_epoch=self.hook, sampler=lambda *_: [self.found])]

    def hook(self, epoch):
        super().hook(epoch)
        self.found = np.arange(4) + int(epoch.number)


def test_the_sampler_sees_what_this_epochs_hook_found():
    [solution] = solved(tiny_job(SamplesWhatItFound, epochs=3))
    assert [batch.images[0] for [batch] in solution.method.seen["epochs"]] == [0, 1, 2]
