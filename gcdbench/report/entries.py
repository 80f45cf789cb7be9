"""Entries: the runs that differ only by seed, and the published figures set beside them."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import fsum, sqrt
from pathlib import Path

from gcdbench.errors import GcdbenchError, unknown
from gcdbench.results import Accuracy, Result

ACCURACIES = ("all", "old", "new")
METRICS = {
    "standard": ACCURACIES,
    "balanced": ACCURACIES,
    "two-matchings": ACCURACIES,
    "pinned": ACCURACIES,
    "nmi": ("nmi",),
    "ari": ("ari",),
    "clustering": ("nmi", "ari", "calinski_harabasz"),
}
LAST_EPOCH, ORACLE = "last epoch", "oracle: best NEW on U"
Scores = dict[str, float | None]


@dataclass(frozen=True)
class Options:
    """An empty filter lets everything through."""

    datasets: Sequence[str] = ()
    protocols: Sequence[str] = ()
    presets: Sequence[str] = ()
    backbones: Sequence[str] = ()
    methods: Sequence[str] = ()
    metric: str = "standard"
    oracle: bool = False
    published: bool = False
    local_files: Path | None = None  # The results folder, for the HTML page's pictures.

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise unknown("metric", self.metric, METRICS)
        if self.metric != "standard" and (self.oracle or self.published):
            raise GcdbenchError("Curves and published figures have only the standard metric.")


@dataclass(frozen=True, order=True)
class Setting:
    """What all the entries of one table have in common."""

    protocol: str
    preset: str
    k: str = "true"
    split_changes: str = ""

    @property
    def title(self) -> str:
        k = {"true": "true K", "estimate": "estimated K"}.get(self.k, f"K = {self.k}")
        changes = f" ({self.split_changes})" if self.split_changes else ""
        return f"{self.protocol} protocol{changes}, {self.preset} preset, {k}"


@dataclass(frozen=True, order=True)
class Data:
    """One column group. Copies of a data set that differ in any image or label are kept apart."""

    name: str
    fingerprint: str = ""


@dataclass(frozen=True, eq=False)
class Entry:
    setting: Setting
    data: Data
    method: str
    backbone: str
    scores: list[Scores]  # One for each seed.
    results: list[Result] = field(default_factory=list)  # None for a quoted figure.
    rule: str = LAST_EPOCH
    source: str | None = None  # Of a quoted figure.
    remark: str = ""
    gap: float | None = None  # Our ALL minus this quoted one.

    @property
    def kind(self) -> str:
        if not self.results:
            return "quoted"
        return (
            "oracle"
            if self.rule == ORACLE
            else "external"
            if self.results[0].run.external
            else "measured"
        )

    @cached_property
    def name(self) -> str:
        """The method, and the settings that are not its defaults."""
        changed = self.results[0].changed if self.results else {}
        return " ".join([self.method, *(f"{key}={value}" for key, value in changed.items())])

    @property
    def seconds(self) -> float | None:
        return _mean([result.cold_seconds for result in self.results])

    def mean(self, score: str) -> float | None:
        return _mean([scores.get(score) for scores in self.scores])

    def spread(self, score: str) -> float | None:
        """The sample standard deviation over seeds."""
        mean, values = self.mean(score), [scores.get(score) for scores in self.scores]
        if mean is None or len(values) < 2:
            return None
        return sqrt(fsum((v - mean) ** 2 for v in values if v is not None) / (len(values) - 1))


def select_entries(results: Sequence[Result], options: Options) -> list[Entry]:
    entries = list(_measured(results, options))
    if options.published:
        entries += _quoted(entries, options)
    filters: dict[str, tuple[Sequence[str], Callable[[Entry], str]]] = {
        "data set": (options.datasets, lambda entry: entry.data.name),
        "protocol": (options.protocols, lambda entry: entry.setting.protocol),
        "preset": (options.presets, lambda entry: entry.setting.preset),
        "backbone": (options.backbones, lambda entry: entry.backbone),
        "method": (options.methods, lambda entry: entry.method),
    }
    for kind, (wanted, value_of) in filters.items():
        if entries and (strangers := set(wanted) - (present := set(map(value_of, entries)))):
            raise unknown(f"{kind} among these results:", min(strangers), present)
    chosen = [
        e for e in entries if all(not wanted or of(e) in wanted for wanted, of in filters.values())
    ]
    return sorted(chosen, key=lambda e: (e.setting, e.data, e.backbone, e.kind == "quoted", e.name))


def _measured(results: Sequence[Result], options: Options) -> Iterator[Entry]:
    alike = defaultdict(list)
    for result in sorted(results, key=lambda result: result.run.seed):
        alike[result.run.model_dump_json(exclude={"seed": True, "data": {"note"}})].append(result)
    for _, seeds in sorted(alike.items()):
        run = seeds[0].run
        changes = ", ".join(f"{key}={value}" for key, value in run.data.changed.items())
        entry = Entry(
            Setting(run.data.protocol, run.preset, str(run.k), changes),
            Data(run.data.dataset, run.data.dataset_fingerprint + run.data.split_fingerprint),
            run.method,
            run.backbone.name,
            [scores_of(result, options.metric) for result in seeds],
            seeds,
            rule="not stated" if run.external else LAST_EPOCH,
        )
        yield entry
        if options.oracle and (peeked := [(r, best) for r in seeds if (best := _best_new(r))]):
            scores = [best.model_dump() for _, best in peeked]
            yield replace(entry, scores=scores, results=[r for r, _ in peeked], rule=ORACLE)


def scores_of(result: Result, metric: str = "standard") -> Scores:
    metrics = result.metrics
    accuracy = (
        getattr(metrics, metric.replace("-", "_"))
        if METRICS[metric] is ACCURACIES
        else metrics.standard
    )
    return dict(accuracy) | {name: getattr(metrics, name) for name in METRICS["clustering"]}


def _best_new(result: Result) -> Accuracy | None:
    """The earliest epoch with the highest NEW."""
    scored = [e.accuracy for e in result.curve if e.accuracy and e.accuracy.new is not None]
    return max(scored, key=lambda accuracy: accuracy.new or 0.0, default=None)


def _quoted(ours: Sequence[Entry], options: Options) -> list[Entry]:
    """Figures for our columns that use a published split, or all of them if we have no results."""
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        rows = [
            r
            for r in csv.DictReader(file)
            if ":" not in r["method"] or r["method"] in options.methods
        ]
    columns = {
        (e.setting, e.data) for e in ours if e.setting.k == "true" and not e.setting.split_changes
    }
    if not ours:
        columns = {(Setting(row["protocol"], "paper"), Data(row["dataset"])) for row in rows}
    quoted = []
    for row in rows:
        for setting, data in sorted(columns):
            if (setting.protocol, data.name) == (row["protocol"], row["dataset"]):
                scores: Scores = {
                    name: float(row[name]) if row[name] else None for name in ACCURACIES
                }
                remark = "the source's figures are inconsistent" * ("INCONSISTENT" in row["note"])
                entry = Entry(
                    setting,
                    data,
                    row["method"],
                    row["backbone"],
                    [scores],
                    [],
                    row["rule"],
                    row["source"],
                    remark,
                )
                quoted.append(replace(entry, gap=_gap(entry, ours)))
    return quoted


def _gap(quoted: Entry, ours: Sequence[Entry]) -> float | None:
    """Only the full recipe is a reproduction. A best-NEW figure meets our oracle alone."""
    wanted = (
        quoted.setting,
        quoted.data,
        quoted.method,
        quoted.backbone,
        "oracle" if quoted.rule == ORACLE else "measured",
    )
    faithful = [
        entry
        for entry in ours
        if (entry.setting, entry.data, entry.name, entry.backbone, entry.kind) == wanted
        and (run := entry.results[0].run).preset == "paper"
        and (run.views, run.backbone.resolution) == (None, 224)
    ]
    if not faithful:
        return None
    newest = max(faithful, key=lambda entry: max(result.finished for result in entry.results))
    return (newest.mean("all") or 0.0) - (quoted.mean("all") or 0.0)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if values and len(known) == len(values) else None
