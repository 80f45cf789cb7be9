"""One run, ready to execute: a method with its settings, on one split with one seed."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from gcdbench.authoring.method import Method, Settings, TrainedMethod
from gcdbench.authoring.registry import code_of
from gcdbench.authoring.stage import Stage
from gcdbench.authoring.task import Task
from gcdbench.backbones.catalogue import Backbone, language_partner
from gcdbench.backbones.network import geometry
from gcdbench.backbones.weights import weights_digest
from gcdbench.data.corpora import Corpus
from gcdbench.data.dataset import Images
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.parts.samplers import Mask
from gcdbench.provenance.plugin_code import Code
from gcdbench.results.identity import data_record
from gcdbench.results.schema import ENGINE, BackboneRecord, CorpusRecord, Run, StageRecord
from gcdbench.running.problem import Problem


@dataclass(frozen=True, eq=False)
class Job:
    problem: Problem
    method_type: type[Method]
    backbone: Backbone
    asked: Mapping[str, object]  # The settings that the user gave.
    corpus: Corpus
    seed: int = 0
    k: Literal["true", "estimate"] | int = "true"
    asked_resolution: int | None = None
    curve: bool = False
    harness_edits: str | None = None

    @property
    def code(self) -> Code:
        return code_of(self.method_type)

    def in_its_code(self) -> AbstractContextManager[None]:
        return self.code.active(vars(self.settings).values())

    @cached_property
    def captions_per_image(self) -> int:
        return self.outline.captions_per_image()

    @cached_property
    def settings(self) -> Settings:
        return self._resolve(self.asked)

    @cached_property
    def changed(self) -> dict[str, Any]:
        """What names an ablation. A length counts whenever it overrules the preset's shortening."""
        usual = self._resolve({}).model_dump(mode="json")
        overruled = [s.length for s in self.stages if self.problem.preset.least_steps]
        return {
            key: value
            for key, value in self.settings.model_dump(mode="json").items()
            if value != usual[key] or (key in self.asked and key in overruled)
        }

    @property
    def label(self) -> str:
        changes = "".join(f" {key}={value}" for key, value in self.changed.items())
        return f"{self.method_type.name}{changes} (seed {self.seed})"

    @cached_property
    def resolution(self) -> int:
        lowered = self.backbone.bears_low_resolution and self.problem.preset.resolution
        wanted = self.asked_resolution or lowered or self.backbone.resolution
        return geometry(self.backbone, wanted).resolution if self.problem.has_images else wanted

    def new_method(self) -> Method:
        """An untrained instance with a task of its own. Making one loads nothing."""
        problem, split = self.problem, self.problem.split
        granted = {"true": len(split.class_names), "estimate": None}
        task = Task(
            split.num_known,
            self.k if isinstance(self.k, int) else granted[self.k],
            split.only_new,
            self.seed,
            problem.visible_labels,
            problem.inputs,
            self.backbone,
            self.resolution,
        )
        method = self.method_type(task, self.settings)
        if method.captions_per_image():
            method = self.method_type(replace(task, _corpus=self.corpus), self.settings)
        return method

    @cached_property
    def outline(self) -> Method:
        """An instance that is only asked about itself, and never trained."""
        return self.new_method()

    @cached_property
    def stages(self) -> list[Stage]:
        stages = self.outline.stages() if isinstance(self.outline, TrainedMethod) else []
        if len({stage.length for stage in stages}) < len(stages):
            raise GcdbenchError("Each stage needs a setting of its own for its `length`.")
        return stages

    @cached_property
    def cut(self) -> int | None:
        """Where the frozen trunk ends, or None if nothing trains."""
        if not self.stages or not isinstance(self.outline, TrainedMethod):
            return None
        return self.outline.tuning().first_block(geometry(self.backbone, self.resolution))

    @property
    def has_frozen_trunk(self) -> bool:
        return bool(self.cut) and geometry(self.backbone, self.resolution).cuttable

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
    def feature_width(self) -> int:
        items = self.problem.dataset.items
        if isinstance(items, Images):
            return geometry(self.backbone, self.resolution).feature_width
        return items.shape[1]

    @property
    def most_clusters(self) -> int:
        """K, or the end of the search for it."""
        return self.outline.task.num_classes or min(self.settings.max_k, len(self.outline.task))

    @property
    def backbones(self) -> list[Backbone]:
        """All whose weights the run needs."""
        partner = [language_partner(self.backbone)] if self.captions_per_image else []
        return list(dict.fromkeys([self.backbone, *partner])) if self.problem.has_images else []

    @property
    def run(self) -> Run:
        """With the files that the plugin has used so far, which may grow while it runs."""
        source = self.code.fingerprint(vars(self.settings).values())
        return self.planned.model_copy(update={"method_source": source})

    @cached_property
    def key(self) -> str:
        """Names the job between processes, each of which may settle the precision for itself."""
        return self.planned.model_copy(update={"precision": None}).id

    @cached_property
    def planned(self) -> Run:
        """Downloads the weights and the corpus, since their fingerprints are part of it."""
        problem, method, corpus = self.problem, self.method_type, self.corpus
        backbone, captions = BackboneRecord(name="features"), None
        if problem.has_images:
            backbone = BackboneRecord(
                name=self.backbone.name,
                weights=self.backbone.timm_name,
                sha256=weights_digest(self.backbone),
                resolution=self.resolution,
            )
        if self.captions_per_image:
            captions = CorpusRecord(
                name=corpus.name,
                size=len(corpus),
                fingerprint=corpus.fingerprint,
                encoder_sha256=weights_digest(language_partner(self.backbone)),
            )
        return Run(
            method=method.name,
            method_version=method.version,
            method_source=self.code.at_import,
            engine=ENGINE,
            settings=self.settings.model_dump(mode="json"),
            data=data_record(problem.split),
            preset=problem.preset.name,
            backbone=backbone,
            captions=captions,
            stages=self.lengths,
            views=self.bank,
            precision=problem.compute.precision if problem.has_images else None,
            k=self.k,
            seed=self.seed,
            harness_edits=self.harness_edits,
        )

    def _resolve(self, asked: Mapping[str, object]) -> Settings:
        method, model = self.method_type, self.method_type.settings_type()
        if strangers := [key for key in asked if key not in model.model_fields]:
            raise unknown(f"{method.name} setting", strangers[0], model.model_fields)
        try:
            return model.model_validate(
                {**method.defaults(self.problem.setup(self.backbone)), **asked}
            )
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, (method.name, *fault["loc"][:1])))
            raise GcdbenchError(f"{key}={fault['input']} is not valid: {fault['msg']}.") from error


def _steps_per_epoch(stage: Stage, labelled: Mask) -> int:
    """A sampler that reads what its stage's hook finds cannot be asked yet, and is taken to draw
    as many images as there are."""
    try:
        return len(stage.sampler(labelled, stage.batch_size, np.random.default_rng(0)))
    except Exception:
        if not stage.before_epoch:
            raise
        return max(len(labelled) // stage.batch_size, 1)
