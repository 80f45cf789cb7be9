"""The parts of a result, which is one small JSON document for each run."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer
from pydantic.fields import FieldInfo

from gcdbench.storage.files import fingerprint

FORMAT = 1
# Raise this with any change to the harness that alters what a run predicts.
ENGINE = 1

# The fields with a default that the first release wrote. Never add to this.
_FIRST_DEFAULTS = {
    "Run": ("external", "engine", "captions", "stages", "views", "precision"),
    "DataRecord": ("note",),
    "BackboneRecord": ("weights", "sha256", "resolution"),
}

Percent = Annotated[float, Field(ge=0, le=100)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Accuracy(Record):
    """In percent. OLD or NEW is None when U has no such image."""

    all: Percent
    old: Percent | None
    new: Percent | None


class Confusion(Record):
    """Images of U, by their true group and by the class that their cluster is matched with."""

    old_right: int
    old_as_other_old: int
    old_as_new: int
    new_right: int
    new_as_other_new: int
    new_as_old: int


class Metrics(Record):
    standard: Accuracy
    balanced: Accuracy
    two_matchings: Accuracy
    pinned: Accuracy
    nmi: float
    ari: float
    calinski_harabasz: float | None
    confusion: Confusion


class Identifying(Record):
    """A part of a run's id, which is the hash of the run as it is written.

    A field that was added later is left out while it has its default, and one from a later release
    is kept as it was read. So no stored id ever changes, provided that no default does.
    """

    model_config = ConfigDict(extra="allow")

    @model_serializer(mode="wrap")
    def _without_later_defaults(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        written, first = write(self), _FIRST_DEFAULTS.get(type(self).__name__, ())
        for name, declared in type(self).model_fields.items():
            if name not in first and getattr(self, name) == _default(declared):
                written.pop(name, None)
        return written


class DataRecord(Identifying):
    """The images that a run saw, and which of them had labels."""

    dataset: str
    dataset_fingerprint: str
    note: str | None = None  # On this copy of the data set.
    protocol: str
    changed: dict[str, int | float | str]
    split_fingerprint: str
    labelled: int
    unlabelled: int
    known_classes: int
    classes: int

    @property
    def overrides(self) -> dict[str, Any]:
        """The options that changed the protocol. A list's own `labelled` column is none."""
        return {key: value for key, value in self.changed.items() if key != "labelled"}


UNKNOWN_BACKBONE = "unknown"


class BackboneRecord(Identifying):
    name: str
    weights: str | None = None
    sha256: str | None = None
    resolution: int | None = None


class CorpusRecord(Identifying):
    name: str
    size: int
    fingerprint: str
    encoder_sha256: str
    encoder: str | None = None  # Its name, if another than the usual one retrieved.


class StageRecord(Identifying):
    setting: str
    epochs: int
    steps: int


class Run(Identifying):
    """Everything that determines a run's predictions."""

    method: str
    method_version: int
    method_source: str
    external: bool = False  # Scored from another program's predictions.
    engine: int = 1
    settings: dict[str, Any]
    data: DataRecord
    preset: str
    backbone: BackboneRecord
    captions: CorpusRecord | None = None
    stages: list[StageRecord] = []  # What really ran, which a preset may have shortened.
    views: int | None = None  # The size of the view bank, if training drew from one.
    precision: str | None = None
    k: Literal["true", "estimate"] | int
    seed: int
    harness_edits: str | None = None  # Their fingerprint, if gcdbench itself was not as released.
    start: str | None = None  # The id, at seed 0, of the run whose weights or features it took.
    class_names: str | None = None  # The fingerprint of the known ones, if the method read them.
    text_tower_sha256: str | None = None

    @property
    def id(self) -> str:
        return fingerprint(self.model_dump(mode="json", exclude={"data": {"note"}}))

    @property
    def code(self) -> str:
        """Names the method's code, and any edits to the harness."""
        edits = self.harness_edits
        return fingerprint(self.method_source, edits) if edits else self.method_source

    def path(self, results: Path) -> Path:
        return results / _slug(self.data.dataset) / f"{_slug(self.method)}-{self.id}.json"

    def local_files(self, results: Path) -> Path:
        """The folder of the run's predictions and pictures."""
        return self.path(results).with_suffix("")


class EpochRecord(Record):
    stage: str
    epoch: int  # Counting from 1.
    loss: float | None
    terms: dict[str, float] = {}  # They add up to the loss.
    logged: dict[str, float] = {}
    accuracy: Accuracy | None = None


class Cost(Record):
    seconds: float
    reused_seconds: float  # What the cached and shared work that it used had taken.
    peak_memory_gb: float | None  # Of the whole process, with any runs beside this one.
    peak_gpu_memory_gb: float | None = None
    training_seconds: float | None = None  # The part of both times that training took.


class HeldOut(Record):
    """The score on test images, which the run never saw."""

    fingerprint: str  # Of those images and their labels.
    images: int
    placement: str  # How the model gave each a cluster.
    metrics: Metrics


class Choice(Record):
    """How `tune` came to a run's settings."""

    protocol: str
    winner: str
    scores: dict[str, float | None]  # Each candidate's mean ALL there, or None if it failed.
    seeds: list[int]


@dataclass(frozen=True)
class Place:
    path: Path = field(compare=False)  # Two copies of a result are equal.


class Result(Record):
    format: Literal[1] = 1
    run: Run
    changed: dict[str, Any] = {}  # The settings that are not the method's defaults.
    notes: list[str] = []
    shortened: str | None = None  # Says so, where fewer epochs ran than `run.settings` has.
    clusters: int  # The K that was used.
    occupied_clusters: int | None = None  # Those that hold an image of U.
    metrics: Metrics
    test: HeldOut | None = None
    chosen: Choice | None = None
    start_views: int | None = None  # The view bank of the run that it started from.
    alternatives_mean_all: float | None = None  # Of the answers that the method chose among.
    curve: list[EpochRecord] = []
    logged: dict[str, float] = {}  # By the method, while it assigned its clusters.
    cost: Cost | None = None
    libraries: dict[str, str] = {}
    hardware: str | None = None
    finished: str
    _file: Place | None = None

    @property
    def cold_seconds(self) -> float | None:
        """What the run would take alone, from an empty cache."""
        return self.cost.seconds + self.cost.reused_seconds if self.cost else None


def _default(field: FieldInfo) -> object:
    return field.get_default(call_default_factory=True) if field.default_factory else field.default


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _slug(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name)[:60] or "_"
