"""Entries: the runs that differ only by seed, gathered into one figure each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import fsum, sqrt

from gcdbench.report.options import ACCURACIES, METRICS, Options
from gcdbench.report.recipes import earlier_recipes
from gcdbench.results.schema import ENGINE, Accuracy, Result, Run

LAST_EPOCH, ORACLE = "last epoch", "oracle: best NEW on U"
EARLIER = "earlier recipe"
Scores = dict[str, float | None]


@dataclass(frozen=True)
class Board:
    """What all the entries of one table have in common."""

    protocol: str
    preset: str
    k: str = "true"
    split_changes: str = ""
    held_out: bool = False

    @property
    def title(self) -> str:
        k = {"true": "true K", "estimate": "estimated K"}.get(self.k, f"K = {self.k}")
        changes = f" ({self.split_changes})" if self.split_changes else ""
        scored = ", held-out images placed one by one" * self.held_out
        return f"{self.protocol} protocol{changes}, {self.preset} preset, {k}{scored}"


@dataclass(frozen=True, order=True)
class Data:
    """One column group. Copies of a data set that differ in any image or label are kept apart."""

    name: str
    fingerprint: str = ""


@dataclass(frozen=True, eq=False)
class Entry:
    board: Board
    data: Data
    method: str
    backbone: str
    scores: list[Scores]  # One for each seed.
    results: list[Result] = field(default_factory=list)  # None for a quoted figure.
    rule: str = LAST_EPOCH
    source: str | None = None  # Of a quoted figure.
    remark: str = ""
    gap: float | None = None  # Our ALL minus this quoted one.
    is_earlier: bool = False  # Whether a later recipe has replaced the one that ran.

    @property
    def kind(self) -> str:
        if not self.results:
            return "quoted"
        if self.rule == ORACLE:
            return "oracle"
        if self.is_earlier:
            return EARLIER
        return "external" if self.results[0].run.external else "measured"

    @cached_property
    def name(self) -> str:
        """The method, and the settings that are not its defaults."""
        changed = self.results[0].changed if self.results else {}
        return " ".join([self.method, *(f"{key}={value}" for key, value in changed.items())])

    @property
    def engine(self) -> int | None:
        """The version of the harness's own predictions, where it is not today's."""
        run = self.results[0].run if self.results else None
        return run.engine if run and not run.external and run.engine != ENGINE else None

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


def measured_entries(results: Sequence[Result], options: Options) -> Iterator[Entry]:
    alike, earlier = defaultdict(list), earlier_recipes([result.run for result in results])
    for result in sorted(results, key=lambda result: result.run.seed):
        alike[_all_but_seed(result.run)].append(result)
    for _, seeds in sorted(alike.items()):
        run = seeds[0].run
        is_stale = run.engine != ENGINE and not (run.external or options.all_engines)
        if is_stale and _all_but_seed(run.model_copy(update={"engine": ENGINE})) in alike:
            continue
        replaced = earlier(run)
        if notes := [f"{EARLIER}, not ranked: {replaced}"] * bool(replaced) + _choices(seeds):
            seeds = [each.model_copy(update={"notes": [*notes, *each.notes]}) for each in seeds]
        changes = ", ".join(f"{key}={value}" for key, value in run.data.changed.items())
        entry = Entry(
            Board(run.data.protocol, run.preset, str(run.k), changes),
            Data(run.data.dataset, run.data.dataset_fingerprint + run.data.split_fingerprint),
            run.method,
            run.backbone.name,
            [scores_of(result, options.metric) for result in seeds],
            seeds,
            rule="not stated" if run.external else LAST_EPOCH,
            is_earlier=bool(replaced),
        )
        yield entry
        yield from _on_held_out(entry, options.metric)
        if options.oracle and (peeked := [(r, best) for r in seeds if (best := _best_new(r))]):
            scores = [best.model_dump() for _, best in peeked]
            yield replace(entry, scores=scores, results=[r for r, _ in peeked], rule=ORACLE)


def _choices(seeds: Sequence[Result]) -> list[str]:
    choices = (result.chosen for result in seeds if result.chosen)
    return list({f"chosen among {len(c.scores)} under {c.protocol}": None for c in choices})


def _on_held_out(entry: Entry, metric: str) -> Iterator[Entry]:
    """Its results as if the held-out images had been their U, for each copy of those images."""
    by_images = defaultdict(list)
    for result in entry.results:
        if test := result.test:
            notes = [f"{test.images:,} held-out images, by {test.placement}", *result.notes]
            changes = {"metrics": test.metrics, "notes": notes, "curve": []}
            by_images[test.fingerprint].append(result.model_copy(update=changes))
    for images, results in by_images.items():
        yield replace(
            entry,
            board=replace(entry.board, held_out=True),
            data=replace(entry.data, fingerprint=entry.data.fingerprint + images),
            scores=[scores_of(result, metric) for result in results],
            results=results,
        )


def _all_but_seed(run: Run) -> str:
    # No engine of ours had a part in an external run.
    return run.model_dump_json(exclude={"seed": True, "data": {"note"}, "engine": run.external})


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


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if values and len(known) == len(values) else None
