"""The one training loop.

It is a generator that pauses before every step, so that runs can take turns on one batch of trunk
tokens. All randomness is seeded from the run's seed and the step's position. A run therefore gives
the same result alone, in company and after a restart.
"""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from gcdbench.authoring.context import Context
from gcdbench.authoring.method import TrainedMethod
from gcdbench.authoring.stage import Draw, Epoch, Stage, augments
from gcdbench.backbones.encoder import Encoder, cut_of
from gcdbench.errors import GcdbenchError
from gcdbench.results.schema import Accuracy, EpochRecord, StageRecord
from gcdbench.runtime.clock import Clock
from gcdbench.runtime.console import notice, progress
from gcdbench.runtime.matmul import speed_up
from gcdbench.training.checkpoint import Checkpoint
from gcdbench.training.distributed import add_up_gradients, check_same_buffers
from gcdbench.training.optimisers import Optimisers
from gcdbench.training.replay import PAD_TO, Replayer
from gcdbench.training.seeds import generator, seed_globals
from gcdbench.training.step import host_half, tensor_half
from gcdbench.training.tally import Tally, describe

# Stage (counted back from the last, so that main stages line up), epoch and step.
Position = tuple[int, int, int]


def build(method: TrainedMethod, context: Context, start: dict[str, Tensor] | None = None) -> None:
    seed_globals(method.task.seed, "build")
    method.encoder = Encoder(context.shared or context.store, method.tuning())
    method.build()
    speed_up(method.to(context.compute.device), context.compute)
    if start is not None:
        method.inherit(start)


@dataclass
class Trainer:
    """For a method that has been built."""

    method: TrainedMethod
    context: Context
    lengths: Sequence[StageRecord]
    bank: int | None
    checkpoint: Checkpoint
    clock: Clock
    score: Callable[[], Accuracy] | None = None  # For the curve. Nothing of it reaches the method.
    watch: Callable[[Sequence[EpochRecord]], None] | None = None  # Gets the curve so far.

    def train(self, description: str) -> Generator[Position, None, list[EpochRecord]]:
        method = self.method
        curve, optimiser_state, earlier_seconds = self.checkpoint.restore(method)
        if curve:
            notice(f"{description}: resuming from its checkpoint")
        self.clock.seconds += earlier_seconds
        stages = list(zip(method.stages(), self.lengths, strict=True))
        for from_last, (stage, length) in enumerate(stages, -len(stages)):
            done = sum(record.stage == stage.length for record in curve)
            if done == length.epochs:
                continue
            self._fill_bank(stage, length.steps * (1 - done / length.epochs))
            loop = _StageLoop(method, self.context, stage, length, self.bank, from_last)
            if done:
                loop.optimisers.load_state_dict(optimiser_state)
            title = f"{description}, {length.epochs} {stage.length}"
            with progress(title, length.steps, loop.status) as advance:
                advance(done * length.steps // length.epochs)
                for count in range(done, length.epochs):
                    record = yield from loop.epoch(count, advance)
                    if self.score and from_last == -1:
                        record = record.model_copy(update={"accuracy": self.score()})
                    curve.append(record)
                    if self.watch:
                        self.watch(curve)
                    if not self.context.compute.rank:
                        self.checkpoint.save_if_due(
                            method, loop.optimisers, curve, self.clock.seconds
                        )
            if (last := curve[-1]).loss is not None:
                notice(
                    f"{title}: {describe({'loss': last.loss} | last.terms | last.logged)}", "dim"
                )
        return curve

    def _fill_bank(self, stage: Stage, steps: float) -> None:
        """Ahead of time and in whole batches, if the stage will read nearly all of it anyway."""
        kinds, images = set(augments(stage)), len(self.context.labels)
        rows = steps * min(stage.batch_size, images) * stage.views
        if self.bank and rows >= 3 * self.bank * images * len(kinds):
            for augment in dict.fromkeys(augments(stage)):
                count = self.bank if augment.is_random else 1
                self.context.store.fill(augment, count, cut_of(self.method.encoder))


class _StageLoop:
    def __init__(
        self,
        method: TrainedMethod,
        context: Context,
        stage: Stage,
        length: StageRecord,
        bank: int | None,
        from_last: int,
    ) -> None:
        self._method, self._context, self._stage = method, context, stage
        self._length, self._bank, self._from_last = length, bank, from_last
        self._full_epochs, self._compute = getattr(method.settings, stage.length), context.compute
        self.optimisers = Optimisers(method, stage, self._full_epochs)
        self._tally, self._replayer = Tally(self._compute), None
        if stage.replayable and self._compute.replay != "off":
            self._replayer = Replayer(method, self.optimisers.parameters, self._compute)

    def status(self) -> str:
        self._rejoin()
        return self._tally.latest()

    def epoch(
        self, count: int, advance: Callable[[int], None]
    ) -> Generator[Position, None, EpochRecord]:
        method, stage, compute = self._method, self._stage, self._compute
        position, self._tally = (self._from_last, count), Tally(compute)
        yield (*position, -1)
        draws, source = self._draws(count), self._context.shared or self._context.store
        method.train()
        cut = cut_of(method.encoder)
        for number, draw in enumerate(draws):
            first = number - number % stage.batches_per_step
            together = min(stage.batches_per_step, len(draws) - first)
            yield (*position, number)
            if number % compute.ranks == compute.rank:
                for following in draws[number + compute.ranks : number + compute.ranks + 1]:
                    source.prefetch(following.views, cut)
                self._backward(draw, together, (method.task.seed, *position, number))
            if number + 1 == first + together:
                self._update(draw, (method.task.seed, *position, number))
            advance(1)
        yield (*position, len(draws))

        if self._replayer:
            self._replayer.forget()
        if compute.ranks > 1:
            check_same_buffers(method, compute)
        loss, terms, logged = self._tally.means()
        if loss is not None and not math.isfinite(loss):
            raise GcdbenchError(
                f"The loss became {loss} in epoch {count + 1}, so no score is posted. "
                f"Try a lower --set {method.name}.lr."
            )
        return EpochRecord(
            stage=stage.length, epoch=count + 1, loss=loss, terms=terms, logged=logged
        )

    def _draws(self, count: int) -> list[Draw]:
        """Run the stage's hook, then draw the epoch's batches."""
        stage, length = self._stage, self._length
        place, steps = (
            (self._method.task.seed, self._from_last, count),
            length.steps // length.epochs,
        )
        # Batches have a generator of their own, so a method's draws never put it out of step.
        drawing = Epoch(
            count * self._full_epochs / length.epochs,
            generator(*place, "batches"),
            stage,
            self._context.labels >= 0,
            self._bank,
            steps,
            length.steps,
        )
        epoch = replace(drawing, rng=generator(*place, "method"))
        seed_globals(*place)
        if stage.before_epoch:
            self._method.eval()
            with torch.no_grad():
                stage.before_epoch(epoch)
        self._tally.add_logged(-1, self._method)
        draws = []
        for number, images in enumerate(drawing.sample()):
            if stage.batches_per_step > 1:  # Another process may take the batch before this one.
                epoch = replace(epoch, rng=generator(*place, number, "method"))
            draws.append(
                Draw(images, drawing.views(images, stage.views), epoch, count * steps + number)
            )
        return draws

    def _backward(self, draw: Draw, together: int, place: tuple[int, ...]) -> None:
        """Add one batch's share to the gradients."""
        replayer, reseed = self._replayer, partial(seed_globals, *place)
        reseed()
        if (batch := host_half(draw, self._context, PAD_TO if replayer else 1)) is None:
            return
        if replayer and (replay := replayer.ready(batch, reseed)):
            with replayer.recorder.apart():
                figures, gradients = replay()
                for parameter, gradient in zip(self.optimisers.parameters, gradients, strict=True):
                    if gradient is not None:
                        share = gradient / together if together > 1 else gradient
                        parameter.grad = share if parameter.grad is None else parameter.grad + share
        elif outcome := tensor_half(self._method, batch):
            loss, figures = outcome
            (loss / together).backward()
        else:
            return
        self._tally.add(draw.step, figures)

    def _update(self, draw: Draw, place: tuple[int, ...]) -> None:
        replayer = self._replayer
        with replayer.recorder.apart() if replayer and not replayer.has_given_up else nullcontext():
            if self._compute.ranks > 1:
                add_up_gradients(self.optimisers.parameters, self._compute)
            self.optimisers.step(draw)
        if self._stage.after_step:
            self._rejoin()
            seed_globals(*place, "after")
            with torch.no_grad():
                self._stage.after_step(draw)
            self._tally.add_logged(draw.step + 0.5, self._method)

    def _rejoin(self) -> None:
        if self._replayer:
            self._replayer.recorder.rejoin()
