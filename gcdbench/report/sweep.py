"""A sweep: runs that differ in one setting, gathered into lines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gcdbench.data.catalogue import BENCHMARKS
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.report import names, settings
from gcdbench.report.entries import Entry
from gcdbench.report.headings import backbone_in_print, chosen_datasets, dataset_in_print
from gcdbench.report.options import Options
from gcdbench.results.schema import DataRecord
from gcdbench.runtime.console import notice, printable
from gcdbench_splits import protocols

SPLIT_KEYS = ("labelled_fraction", "known_classes")


@dataclass(frozen=True)
class Point:
    value: Any
    entry: Entry
    key: str  # As this entry's name would write it.


@dataclass
class Series:
    facts: dict[str, str]  # What its runs have in common, in words.
    points: list[Point] = field(default_factory=list)  # By rising value.
    name: str = ""  # What tells it from the other lines.


def sweep(entries: Sequence[Entry], x: str, options: Options) -> list[Series]:
    """`x` is METHOD.KEY, or a key of the split."""
    points = _points([entry for entry in entries if entry.results], x)
    lines = _lines(sorted(points, key=lambda point: settings.order(point.value)))
    if not (drawn := [line for line in lines if len(line.points) > 1]):
        raise _nothing_varies(x, points)
    if lone := len(lines) - len(drawn):
        notice(f"Left out {lone} of {len(lines)} lines, which have only one value of {x}.")
    titles = chosen_datasets(options, {entry.data.name for entry in entries})
    _name(drawn, titles)
    places = {name: place for place, name in enumerate(titles)}
    return sorted(drawn, key=lambda line: (places.get(line.facts["data set"], 0), line.name))


def _points(entries: Sequence[Entry], x: str) -> list[Point]:
    method, _, key = x.rpartition(".")
    if not method and key not in SPLIT_KEYS:
        raise GcdbenchError(
            f"--x needs METHOD.KEY, as in simgcd.lr, or {' or '.join(SPLIT_KEYS)}, not '{x}'."
        )
    # A method also has its own settings where it clusters another's features.
    own = [e for e in entries if method in ("", e.method, e.method.rpartition(" + ")[2])]
    if not own:
        raise unknown("method among these results:", method, {e.method for e in entries})
    points = []
    for entry in own:
        values = settings.values(entry) | _split_values(entry.results[0].run.data)
        points += [Point(values[name], entry, name) for name in (key, x) if name in values][:1]
    if not points:
        keys = {name.removeprefix(f"{method}.") for e in own for name in settings.values(e)}
        raise unknown(f"setting of {method or 'the split'}:", key, keys)
    return points


def _split_values(data: DataRecord) -> dict[str, Any]:
    rule, benchmark = protocols().get(data.protocol, {}), BENCHMARKS.get(data.dataset)
    split_as = (benchmark and benchmark.split_as) or data.dataset.removesuffix("-unofficial")
    given = rule | rule.get("datasets", {}).get(split_as, {}) | data.changed
    return {key: given[key] for key in SPLIT_KEYS if key in given} | {
        "known_classes": data.known_classes
    }


def _lines(points: Sequence[Point]) -> list[Series]:
    """A run that reads no captions, or never trains, belongs to the lines of every corpus or bank,
    so that a switch which turns them off is still a line."""
    alike = defaultdict(list)
    for point in points:
        alike[tuple(_facts(point).items())].append((point, _conditions(point.entry)))
    lines = []
    for facts, members in alike.items():
        each = [dict(items) for items in dict.fromkeys(tuple(c.items()) for _, c in members)]
        for conditions in (c for c in each if not any(c.items() < o.items() for o in each)):
            own = [point for point, needs in members if needs.items() <= conditions.items()]
            lines += _without_repeats(own, dict(facts) | conditions)
    return lines


def _without_repeats(points: Sequence[Point], facts: dict[str, str]) -> list[Series]:
    """Unlike runs at one value, which nothing here tells apart, are never joined or averaged."""
    lines: list[Series] = []
    for point in points:
        free = (line for line in lines if line.points[-1].value != point.value)
        if (line := next(free, None)) is None:
            lines.append(line := Series(facts | {"variant": f"variant {len(lines) + 1}"}))
        line.points.append(point)
    return lines


def _facts(point: Point) -> dict[str, str]:
    entry, run = point.entry, point.entry.results[0].run
    split = {key: value for key, value in run.data.changed.items() if key != point.key}
    copy = run.data.dataset_fingerprint if point.key in SPLIT_KEYS else entry.data.fingerprint
    board = replace(entry.board, split_changes="").title.split(", ")
    others = {k: v for k, v in settings.changed(entry).items() if k != point.key}
    return {
        "method": entry.method,
        "marks": names.marks(entry).strip(),
        "data set": entry.data.name,
        "backbone": backbone_in_print(entry.backbone),
        **{f"board {place}": part for place, part in enumerate(board)},
        "split": ", ".join(f"{key}={value}" for key, value in split.items()),
        **{f"={key}": f"{key}={settings.text(value)}" for key, value in sorted(others.items())},
        "copy": f"#{copy[:3]}{copy[-3:]}",
        "code": f"@{run.code[:6]}",
        "version": f"v{run.method_version}",
        "weights": f"weights {(run.backbone.sha256 or 'unknown')[:6]}",
    }


def _conditions(entry: Entry) -> dict[str, str]:
    run, conditions = entry.results[0].run, names.conditions(entry.results[0])
    if not run.captions:
        del conditions["captions"]
    if not run.views and not any(stage.steps for stage in run.stages):
        del conditions["views"]
    return conditions


def _name(lines: Sequence[Series], titles: dict[str, str]) -> None:
    """By the facts in which lines differ. Hashes and the like count only where those fall short."""
    fine = ("resolution", "views", "precision", "captions", "version", "code", "weights", "copy")
    keys = list(dict.fromkeys(key for line in lines for key in line.facts))

    def differs(key: str, among: Sequence[Series]) -> bool:
        return len({line.facts.get(key) for line in among}) > 1

    plain = [key for key in keys if key not in (*fine, "variant") and differs(key, lines)]
    for line in lines:
        told = list(plain)
        for key in (*fine, "variant"):
            twins = [o for o in lines if all(o.facts.get(k) == line.facts.get(k) for k in told)]
            told += [key] * differs(key, twins)
        words = filter(None, (_in_words(line, key, titles) for key in told))
        line.name = printable(", ".join(words) or "default" * (len(lines) > 1))


def _in_words(line: Series, key: str, titles: dict[str, str]) -> str:
    if key == "data set":
        return titles.get(line.facts[key]) or dataset_in_print(line.facts[key])
    values = settings.values(line.points[0].entry)
    if key not in line.facts and key.startswith("=") and key[1:] in values:
        return f"{key[1:]}={settings.text(values[key[1:]])}"
    return line.facts.get(key, "")


def _nothing_varies(x: str, points: Sequence[Point]) -> GcdbenchError:
    key = x.rpartition(".")[2]
    values = ", ".join(dict.fromkeys(settings.text(point.value) for point in points))
    varying = settings.varying(point.entry for point in points)
    others = sorted({f"{m}.{k}" for m, keys in varying.items() for k in keys if k != key})
    way = f"--{key.replace('_', '-')}" if key in SPLIT_KEYS else f"--set {x}=A,B,C"
    return GcdbenchError(
        f"{x} does not vary among runs that are otherwise alike: these results have {values}. "
        f"Run more values with {way}." + f" These vary: {', '.join(others)}." * bool(others)
    )
