"""One run, ready to execute: a method with its settings, on one split with one seed."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from gcdbench.authoring.context import Context
from gcdbench.authoring.method import Method, TrainedMethod
from gcdbench.authoring.registry import code_of
from gcdbench.authoring.settings import Settings
from gcdbench.authoring.stage import Stage, augments
from gcdbench.authoring.task import Task
from gcdbench.backbones.catalogue import Backbone, language_partner
from gcdbench.backbones.network import Cut, Geometry, geometry
from gcdbench.backbones.tuning import Tuning, check_tokenwise, first_cut
from gcdbench.data.corpora import Corpus, Rewrite, open_corpus
from gcdbench.data.dataset import Images
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.parts.samplers import Mask
from gcdbench.provenance.plugin_code import Code
from gcdbench.results.schema import StageRecord
from gcdbench.running.problem import Problem

CAPTIONS = "captions"  # In `after_training`, it stands for the corpus and what is retrieved.


@dataclass(frozen=True, eq=False)
class Job:
    problem: Problem
    method_type: type[Method]
    backbone: Backbone
    asked: Mapping[str, object]  # The settings that the user gave.
    offered_corpus: Corpus
    seed: int = 0
    k: Literal["true", "estimate"] | int = "true"
    asked_resolution: int | None = None
    curve: bool = False
    harness_edits: str | None = None
    # The run whose weights it starts from or, if it does not train, whose features it clusters.
    start: "Job | None" = None
    prefers_own_corpus: bool = False  # Whether the offer is only the preset's default.
    asked_retriever: Backbone | None = None

    @property
    def code(self) -> Code:
        return code_of(self.method_type)

    def in_its_code(self) -> AbstractContextManager[None]:
        return self.code.active(vars(self.settings).values())

    @property
    def regrouped(self) -> "Job | None":
        """The run whose features it clusters."""
        return None if issubclass(self.method_type, TrainedMethod) else self.start

    def lineage(self) -> Iterator["Job"]:
        """Itself, the run that it starts from, and so on."""
        yield self
        if self.start:
            yield from self.start.lineage()

    @cached_property
    def settings(self) -> Settings:
        return self._resolve(self.asked)

    @cached_property
    def changed(self) -> dict[str, Any]:
        """What names an ablation. A length counts whenever it overrules the preset's shortening."""
        usual = self._resolve({}).model_dump(mode="json")
        overruled = [s.length for s in self.stages if self.problem.preset.least_steps]
        own = {
            key: value
            for key, value in self.settings.model_dump(mode="json").items()
            if value != usual[key] or (key in self.asked and key in overruled)
        }
        if not (start := self.start):
            return own
        if self.regrouped:
            return start.changed | {f"{self.method_type.name}.{k}": v for k, v in own.items()}
        return own | {f"{start.name}.{key}": value for key, value in start.changed.items()}

    @property
    def name(self) -> str:
        own = self.method_type.name
        return f"{self.regrouped.name} + {own}" if self.regrouped else own

    @property
    def row(self) -> str:
        """Its name in a table."""
        return self.name + "".join(f" {key}={value}" for key, value in self.changed.items())

    @property
    def label(self) -> str:
        return f"{self.row} (seed {self.seed})"

    @cached_property
    def resolution(self) -> int:
        lowered = self.backbone.bears_low_resolution and self.problem.preset.resolution
        wanted = self.asked_resolution or lowered or self.backbone.resolution
        return geometry(self.backbone, wanted).resolution if self.problem.has_images else wanted

    @property
    def shape(self) -> Geometry:
        return geometry(self.backbone, self.resolution)

    @property
    def granted_k(self) -> int | None:
        granted = {"true": len(self.problem.split.class_names), "estimate": None}
        return self.k if isinstance(self.k, int) else granted[self.k]

    @property
    def known_names(self) -> tuple[str, ...]:
        return tuple(self.problem.split.class_names[: self.problem.split.num_known])

    def new_context(self) -> Context:
        """With the extra knowledge that the method declares, and no other."""
        context = self._bare_context()
        if self.captions_per_image:
            context.corpus, context.retriever = self.corpus, self.other_retriever
        return context

    def new_method(self, context: Context) -> Method:
        """An untrained instance. Making one loads nothing."""
        split = self.problem.split
        task = Task(split.num_known, self.granted_k, split.only_new, self.seed, context)
        return self.method_type(task, self.settings)

    @cached_property
    def corpus(self) -> Corpus:
        """The one that it searches, or else the one that an earlier run of its lineage did."""
        if self.start and not self.captions_per_image:
            return self.start.corpus
        own = self.prefers_own_corpus and self.method_type.corpus
        return open_corpus(own, self.offered_corpus.limit) if own else self.offered_corpus

    @property
    def retriever(self) -> Backbone:
        return self.asked_retriever or language_partner(self.backbone)

    @property
    def other_retriever(self) -> Backbone | None:
        """None for the usual one, so that asking for it by name gives the same run."""
        return None if self.retriever == language_partner(self.backbone) else self.retriever

    @cached_property
    def searches(self) -> list[tuple[Corpus, int]]:
        """Each body of captions that it searches, and how many it retrieves for an image."""
        return [(self.corpus.rewritten(rewrite), k) for rewrite, k in self._retrievals if k]

    @property
    def captions_per_image(self) -> int:
        return sum(k for _, k in self._retrievals)

    @cached_property
    def stages(self) -> list[Stage]:
        stages = self._outline.stages() if isinstance(self._outline, TrainedMethod) else []
        if len({stage.length for stage in stages}) < len(stages):
            raise GcdbenchError("Each stage needs a setting of its own for its `length`.")
        for stage in stages:
            if len(augments(stage)) not in (1, stage.views):
                raise GcdbenchError(
                    f"A stage needs one augmentation, or one for each of {stage.views} views."
                )
        return stages

    @cached_property
    def tuning(self) -> Tuning | None:
        """None if nothing trains."""
        if not self.stages or not isinstance(self._outline, TrainedMethod):
            return None
        check_tokenwise(tuning := self._outline.tuning(), self.shape)
        return tuning

    @cached_property
    def cut(self) -> Cut | None:
        """Where the frozen trunk ends."""
        return first_cut(self.tuning, self.shape) if self.tuning else None

    @property
    def has_frozen_trunk(self) -> bool:
        return bool(self.cut and self.cut.saves_work)

    @property
    def bank(self) -> int | None:
        """A bank only pays when there is a frozen trunk whose tokens can be kept."""
        return self.problem.preset.views if self.has_frozen_trunk else None

    @property
    def records_curve(self) -> bool:
        always = (
            issubclass(self.method_type, TrainedMethod) and self.method_type.always_record_curve
        )
        return (self.curve or always) and bool(self.lengths and self.lengths[-1].epochs)

    @property
    def read_after_training(self) -> tuple[str, ...]:
        """A curve reads those settings after every epoch, so its training is its own."""
        declared = vars(self.method_type).get("after_training", ())
        return tuple(declared) if self.stages and not self.records_curve else ()

    @cached_property
    def training_key(self) -> Hashable:
        """Equal for twins: jobs of one plan that differ only in what is read after training."""
        if not self.read_after_training:
            return self
        settings = self.settings.model_dump_json(exclude=set(self.read_after_training))
        recipe = repr((settings, self.lengths, self.seed))
        return self.problem, self.backbone, self.name, self.start, recipe

    @cached_property
    def lengths(self) -> list[StageRecord]:
        records, labelled = [], self.problem.visible_labels >= 0
        for stage in self.stages:
            steps = _steps_per_epoch(stage, labelled)
            epochs = getattr(self.settings, stage.length)
            if stage.length not in self.asked:
                epochs = self.problem.preset.epochs(epochs, steps, banked=bool(self.bank))
            records.append(StageRecord(setting=stage.length, epochs=epochs, steps=epochs * steps))
        return records

    @property
    def images(self) -> int:
        return len(self.problem.split.indices)

    @property
    def feature_width(self) -> int:
        items = self.problem.dataset.items
        return self.shape.feature_width if isinstance(items, Images) else items.shape[1]

    @property
    def most_clusters(self) -> int:
        """K, or the end of the search for it."""
        return self.granted_k or min(self.settings.max_k, self.images)

    @property
    def backbones(self) -> list[Backbone]:
        """All whose weights the run needs."""
        needed = [self.backbone, *[self.retriever] * bool(self.captions_per_image)]
        needed += [language_partner(self.backbone)] * self.method_type.uses_text_tower
        return list(dict.fromkeys(needed)) if self.problem.has_images else []

    @cached_property
    def _retrievals(self) -> list[tuple[Rewrite | None, int]]:
        declared = self._outline.captions_per_image()
        return [*declared.items()] if isinstance(declared, Mapping) else [(None, declared)]

    @cached_property
    def _outline(self) -> Method:
        """An instance that is only asked about itself, and never trained."""
        return self.new_method(self._bare_context())

    def _bare_context(self) -> Context:
        problem, method = self.problem, self.method_type
        return Context(
            problem.inputs,
            self.backbone,
            self.resolution,
            problem.visible_labels,
            known_names=self.known_names if method.reads_class_names else None,
            has_text_tower=method.uses_text_tower,
        )

    def _resolve(self, asked: Mapping[str, object]) -> Settings:
        method, model = self.method_type, self.method_type.settings_type()
        if strangers := [key for key in asked if key not in model.model_fields]:
            raise unknown(f"{method.name} setting", strangers[0], model.model_fields)
        try:
            return model.model_validate(
                {**method.defaults(self.problem.setup(self.backbone, self.granted_k)), **asked}
            )
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, (method.name, *fault["loc"][:1])))
            raise GcdbenchError(f"{key}={fault['input']} is not valid: {fault['msg']}.") from error


def _steps_per_epoch(stage: Stage, labelled: Mask) -> int:
    """A sampler that reads what its stage's hook finds cannot be asked yet, and is taken to draw
    as many images as there are."""
    steps = 0
    try:
        steps = len(stage.sampler(labelled, stage.batch_size, np.random.default_rng(0)))
    except Exception:
        if not stage.before_epoch:
            raise
    return steps or max(len(labelled) // stage.batch_size, 1)
