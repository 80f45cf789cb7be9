"""A paired comparison of two methods over the seeds that both have run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from math import sqrt
from statistics import fmean, stdev

from scipy.stats import t as student

from gcdbench.errors import GcdbenchError, listing, unknown
from gcdbench.report import names
from gcdbench.report.entries import Entry
from gcdbench.report.options import METRICS, Options
from gcdbench.report.records import run_facts
from gcdbench.report.selection import select_entries
from gcdbench.results.schema import Result
from gcdbench.runtime.console import printable

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """The first method's score minus the second's, with Student's t interval."""

    score: str
    mean: float
    margin: float | None  # None from a single seed.

    @classmethod
    def of(cls, score: str, differences: Sequence[float]) -> "Difference":
        count, margin = len(differences), None
        if count > 1:
            margin = (
                float(student.ppf((1 + CONFIDENCE) / 2, count - 1))
                * stdev(differences)
                / sqrt(count)
            )
        return cls(score, fmean(differences), margin)

    def verdict(self, first: str, second: str) -> str:
        head = f"  {self.score.upper():<4}{self.mean:+6.1f}"
        if self.margin is None:
            return f"{head}  one seed cannot tell a gain from noise; run more with --seeds"
        low, high = self.mean - self.margin, self.mean + self.margin
        interval = f"{CONFIDENCE:.0%} interval {low:+.1f} to {high:+.1f}"
        if abs(self.mean) <= self.margin:
            return f"{head}  {interval}: within noise"
        return f"{head}  {interval}: {first if self.mean > 0 else second} is better"


def compare(results: Sequence[Result], first: str, second: str, options: Options) -> str:
    """Names are as the table writes them, such as `simgcd` or `simgcd lr=0.05`."""
    oracle = any(name.count("(oracle)") for name in (first, second))
    entries = select_entries(results, replace(options, all_engines=True, oracle=oracle))
    label = dict(zip(entries, names.labels(entries), strict=True))
    firsts, seconds = (_named(name, label) for name in (first, second))
    pairs = [
        (a, b)
        for a, b in (combinations(firsts, 2) if first == second else product(firsts, seconds))
        if (a.board, a.data) == (b.board, b.data) and _shared_seeds(a, b)
    ]
    like_for_like = {(a.board, a.data) for a, b in pairs if a.backbone == b.backbone}
    pairs = [
        (a, b)
        for a, b in pairs
        if a.backbone == b.backbone or (a.board, a.data) not in like_for_like
    ]
    if not pairs:
        raise GcdbenchError(
            f"{first} and {second} share no seed on any one data set, protocol and preset."
        )
    for name, side in ((first, 0), (second, 1)) if first != second else ():
        if len(meanings := sorted({label[pair[side]] for pair in pairs})) > 1:
            raise GcdbenchError(f"'{name}' names several rows. Give one of:{listing(meanings)}")
    lines = (_lines(a, b, label, options.metric) for a, b in pairs)
    return "\n".join("".join(f"{printable(line)}\n" for line in each) for each in lines)


def _named(name: str, label: Mapping[Entry, str]) -> list[Entry]:
    """Oracle rows and replaced ones count only when the name asks for them, or no other fits."""
    if found := [entry for entry in label if name in names.spellings(entry)]:
        found = [e for e in found if e.engine is None and e.kind != "oracle"] or found
        return [e for e in found if not e.is_earlier] or found
    raise unknown("method among these results:", name, set(label.values()))


def _shared_seeds(a: Entry, b: Entry) -> list[tuple[int, int]]:
    """Positions in the two entries' results."""
    in_b = {result.run.seed: at for at, result in enumerate(b.results)}
    return [(at, in_b[r.run.seed]) for at, r in enumerate(a.results) if r.run.seed in in_b]


def _lines(a: Entry, b: Entry, label: Mapping[Entry, str], metric: str) -> list[str]:
    shared = _shared_seeds(a, b)
    lines = [
        f"{label[a]} minus {label[b]} on {a.data.name}, {a.board.title}; "
        f"shared seeds: {len(shared)}"
    ]
    facts_a, facts_b = ({"backbone": e.backbone} | run_facts(e.results[0]) for e in (a, b))
    told = ["backbone", "resolution", "captions", "precision"] + ["code", "views"] * (
        a.method == b.method
    )
    lines += [
        f"  They also differ in {key}: {facts_a[key]} and {facts_b[key]}."
        for key in told
        if facts_a[key] != facts_b[key]
    ]
    for score in METRICS[metric]:
        values = [(a.scores[i][score], b.scores[j][score]) for i, j in shared]
        if differences := [x - y for x, y in values if x is not None and y is not None]:
            lines.append(Difference.of(score, differences).verdict(label[a], label[b]))
    return lines
