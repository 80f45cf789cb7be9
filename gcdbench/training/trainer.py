"""The one training loop.

It is a generator that pauses before every step, so that runs can take turns on one batch of trunk
tokens. All randomness is seeded from the run's seed and the step's position. A run therefore gives
the same result alone, in company and after a restart.
"""

import math
import random
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gcdbench.authoring.method import TrainedMethod
from gcdbench.authoring.stage import Batch, Epoch, Stage
from gcdbench.backbones.encoder import Encoder
from gcdbench.errors import GcdbenchError
from gcdbench.results.schema import Accuracy, EpochRecord, StageRecord
from gcdbench.runtime.clock import Clock
from gcdbench.runtime.console import notice, progress
from gcdbench.runtime.matmul import speed_up
from gcdbench.storage.files import content_key
from gcdbench.training.checkpoint import Checkpoint

# Stage (counted back from the last, so that main stages line up), epoch and step.
Position = tuple[int, int, int]


def generator(*place: object) -> np.random.Generator:
    return np.random.default_rng(content_key(repr(place).encode()))


def seed_globals(*place: object) -> None:
    """Plugins and libraries draw from the global generators, which runs in company would share."""
    seed = content_key(repr(place).encode())
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_available():
        torch.cuda.manual_seed(seed)


def _note_rate_shares(optimiser: torch.optim.Optimizer, stage: Stage, epochs: int) -> None:
    """Where groups have rates of their own, each has its rate at the schedule's peak."""
    groups = optimiser.param_groups
    has_own_rates = any(group["lr"] != optimiser.defaults.get("lr") for group in groups)
    peak = max(map(stage.learning_rate, range(epochs)))
    for group in groups:
        group["lr_share"] = float(group["lr"]) / peak if has_own_rates and peak else 1.0


@dataclass
class Trainer:
    method: TrainedMethod
    lengths: Sequence[StageRecord]
    bank: int | None
    checkpoint: Checkpoint
    clock: Clock
    score: Callable[[], Accuracy] | None = None  # For the curve. Nothing of it reaches the method.

    def train(self, description: str) -> Generator[Position, None, list[EpochRecord]]:
        method = self.method
        self._build()
        curve, optimiser_state, earlier_seconds = self.checkpoint.restore(method)
        if curve:
            notice(f"{description}: resuming from its checkpoint")
        self.clock.seconds += earlier_seconds
        stages = list(zip(method.stages(), self.lengths, strict=True))
        for from_last, (stage, length) in enumerate(stages, -len(stages)):
            done = sum(record.stage == stage.length for record in curve)
            if done == length.epochs:
                continue
            optimiser = stage.optimiser([p for p in method.parameters() if p.requires_grad])
            _note_rate_shares(optimiser, stage, getattr(method.settings, stage.length))
            if done:
                optimiser.load_state_dict(optimiser_state)
            with progress(
                f"{description}, {length.epochs} {stage.length}", length.steps
            ) as advance:
                advance(done * length.steps // length.epochs)
                for count in range(done, length.epochs):
                    number = count * getattr(method.settings, stage.length) / length.epochs
                    position = (from_last, count)
                    loss = yield from self._epoch(stage, optimiser, position, number, advance)
                    curve.append(
                        EpochRecord(
                            stage=stage.length,
                            epoch=count + 1,
                            loss=loss,
                            accuracy=self.score() if self.score and from_last == -1 else None,
                        )
                    )
                    self.checkpoint.save_if_due(method, optimiser, curve, self.clock.seconds)
        return curve

    def _build(self) -> None:
        method, task = self.method, self.method.task
        seed_globals(task.seed, "build")
        method.encoder = Encoder(task._trunk, method.tuning())
        method.build()
        speed_up(method.to(task.device), task._trunk.compute)

    def _epoch(
        self,
        stage: Stage,
        optimiser: torch.optim.Optimizer,
        position: tuple[int, int],
        number: float,
        advance: Callable[[int], None],
    ) -> Generator[Position, None, float | None]:
        """Returns the mean loss, or None if every batch was skipped."""
        method, task = self.method, self.method.task
        place = (task.seed, *position)
        # Batches have a generator of their own, so a method's draws never put it out of step.
        drawing = Epoch(number, generator(*place, "batches"), stage, task._labels >= 0, self.bank)
        epoch = replace(drawing, rng=generator(*place, "method"))
        for group in optimiser.param_groups:
            group["lr"] = stage.learning_rate(number) * group["lr_share"]

        yield (*position, -1)
        seed_globals(*place)
        if stage.before_epoch:
            method.eval()
            with torch.no_grad():
                stage.before_epoch(epoch)
        batches = [(images, drawing.views(images, stage.views)) for images in drawing.sample()]
        method.train()
        losses = []
        for step, (images, views) in enumerate(batches):
            yield (*position, step)
            seed_globals(*place, step)
            if step + 1 < len(batches):
                method.encoder.prefetch(batches[step + 1][1])
            labels = task.tensor(task._labels[views.images])
            loss = stage.loss(Batch(images, views, labels, epoch))
            if loss is not None:
                first = step - step % stage.batches_per_step
                (loss / min(stage.batches_per_step, len(batches) - first)).backward()
                losses.append(loss.detach())
            if (step + 1) % stage.batches_per_step == 0 or step + 1 == len(batches):
                optimiser.step()
                optimiser.zero_grad()
            advance(1)
        yield (*position, len(batches))

        mean = torch.stack(losses).mean().item() if losses else None  # The epoch's one GPU wait.
        if mean is not None and not math.isfinite(mean):
            raise GcdbenchError(
                f"The loss became {mean} in epoch {position[1] + 1}, so no score is posted. "
                f"Try a lower --set {method.name}.lr."
            )
        return mean
