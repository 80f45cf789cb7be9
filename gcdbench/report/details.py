"""What the HTML page knows of an entry beyond its cells: settings, seeds, mistakes and curves."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gcdbench.report.entries import Entry, Scores
from gcdbench.report.options import ACCURACIES, METRICS, Options
from gcdbench.report.records import run_facts
from gcdbench.report.templating import packed
from gcdbench.results.schema import EpochRecord, Result
from gcdbench.runtime.console import duration, printable

# In the order in which they are tried to tell two rows apart.
FACTS = ("captions", "resolution", "views", "precision", "steps", "version", "code", "engine")


def details_of(entry: Entry, options: Options) -> dict[str, Any]:
    scores, results = METRICS[options.metric], entry.results
    return {
        "dataset": printable(entry.data.name),
        "protocol": printable(entry.board.protocol),
        "preset": printable(entry.board.preset),
        "backbone": printable(entry.backbone),
        "method": printable(entry.method),
        "score": entry.mean(scores[0]),
        "seconds": entry.seconds,
        "time": _time(entry.seconds),
        "mistakes": _mistakes(entry, options.metric),
        "settings": _settings(results[0]) if results else [],
        "facts": list(_facts(entry).items()),
        "notes": [printable(note) for note in _notes(results)],
        "seeds": [
            _seed(result, own, options) for result, own in zip(results, entry.scores, strict=False)
        ],
    }


def distinctions(labelled: Sequence[tuple[str, Entry]]) -> list[str]:
    """For each row, its backbone and whatever else tells it from the rows with the same label."""
    namesakes = defaultdict(list)
    for label, entry in labelled:
        namesakes[label, entry.backbone].append(entry)
    told = {entry: [printable(entry.backbone)] for _, entry in labelled}
    for group in (group for group in namesakes.values() if len(group) > 1):
        traits = {entry: _traits(entry) for entry in group}
        for key in dict.fromkeys(key for own in traits.values() for key in own):
            alike = defaultdict(list)
            for entry in group:
                alike[tuple(told[entry])].append(entry)
            for twins in alike.values():
                if len({traits[entry].get(key) for entry in twins}) > 1:
                    for entry in twins:
                        told[entry].append(f"{key}: {traits[entry].get(key, 'none')}")
    return [", ".join(told[entry]) for _, entry in labelled]


def _traits(entry: Entry) -> dict[str, str]:
    if not entry.results:
        return _facts(entry)
    first = entry.results[0]
    settings = {key: value for key, value, _ in _settings(first)}
    return _facts(entry) | settings | {"first run": first.run.id}


def _facts(entry: Entry) -> dict[str, str]:
    facts: dict[str, Any] = {"source": entry.source}
    if entry.results:
        run, known = entry.results[0].run, run_facts(entry.results[0])
        facts = {} if run.external else {key: known[key] for key in FACTS}
        facts["weights"] = run.backbone.weights
    facts["checkpoint"] = entry.rule
    return {key: printable(str(value)) for key, value in facts.items() if value is not None}


def _settings(result: Result) -> list[tuple[str, str, bool]]:
    """Each name and value, and whether it was changed. The changed ones come first."""
    changed = result.changed
    settings = changed | {k: v for k, v in result.run.settings.items() if k not in changed}
    return [(printable(key), printable(str(v)), key in changed) for key, v in settings.items()]


def _notes(results: Sequence[Result]) -> list[str]:
    notes = (note for r in results for note in (*r.notes, r.shortened, r.run.data.note))
    return list(dict.fromkeys(filter(None, notes)))


def _seed(result: Result, scores: Scores, options: Options) -> dict[str, Any]:
    return {
        "seed": str(result.run.seed),
        "scores": [
            None if scores[name] is None else f"{scores[name]:.1f}"
            for name in METRICS[options.metric]
        ],
        "time": _time(result.cold_seconds),
        "hardware": result.hardware and printable(result.hardware),
        "command": None if result.run.external else _rerun_command(result, options.local_files),
        "curve": _curve(result.curve, options.metric) if result.curve else None,
    }


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else duration(seconds)


def _rerun_command(result: Result, results: Path | None) -> str:
    """The page is made to be shared, so it never tells where the writer's folders are."""
    if results is None or results.anchor:
        results = Path("results")
    path = result.run.path(results).as_posix()
    return f"gcdbench rerun {shlex.quote('./' * path.startswith('-') + path)}"


def _curve(curve: Sequence[EpochRecord], metric: str) -> dict[str, Any]:
    values = {"Loss": packed([epoch.loss for epoch in curve])}
    accuracies = [epoch.accuracy for epoch in curve]
    # Epochs are scored by the standard metric alone.
    for name in ACCURACIES if metric == "standard" and any(accuracies) else ():
        scores = [getattr(accuracy, name, None) for accuracy in accuracies]
        if any(score is not None for score in scores):
            values[name.upper()] = packed(scores)
    stages = pairwise([epoch.stage for epoch in curve])
    return {"values": values, "breaks": [at for at, (a, b) in enumerate(stages, 1) if a != b]}


def _mistakes(entry: Entry, metric: str) -> dict[str, list[float]]:
    """For old and for new images, the percentages that are right, mixed up within, and across."""
    if entry.kind in ("quoted", "oracle") or METRICS[metric] is not ACCURACIES:
        return {}
    if metric != "standard":  # Only the standard matching tells the kinds of mistake apart.
        scores = {"Old": entry.mean("old"), "New": entry.mean("new")}
        return {group: [right, 100 - right] for group, right in scores.items() if right is not None}
    counts = np.sum([list(vars(r.metrics.confusion).values()) for r in entry.results], axis=0)
    rows = zip(("Old", "New"), counts.reshape(2, 3), strict=True)
    return {name: (100 * row / row.sum()).tolist() for name, row in rows if row.sum()}
