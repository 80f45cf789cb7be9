"""Flat records of runs and entries, for JSON, CSV and pandas."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from gcdbench.data.spreadsheets import to_csv
from gcdbench.report.entries import Entry, scores_of
from gcdbench.report.options import ACCURACIES, METRICS
from gcdbench.results.schema import CorpusRecord, Result

_RUN_FIELDS = (
    "resolution",
    "steps",
    "views",
    "captions",
    "precision",
    "version",
    "code",
    "engine",
    "epochs",
)
_FIELDS = (
    *("method", "dataset", "protocol", "preset", "backbone", "k", "kind"),
    *ACCURACIES,
    *(f"{name}_std" for name in ACCURACIES),
    *METRICS["clustering"],
    *("seeds", "seconds", "clusters", "changed", "split_changed"),
    *_RUN_FIELDS,
    *("notes", "rule", "source", "gap", "data_fingerprint", "occupied_clusters", "scored"),
)


def run_facts(result: Result) -> dict[str, Any]:
    run = result.run
    return {
        "resolution": run.backbone.resolution,
        "steps": None if run.external else sum(stage.steps for stage in run.stages),
        "views": run.views,
        "captions": run.captions and _captions(run.captions),
        "precision": run.precision,
        "version": run.method_version,
        "code": run.code[:6],
        "engine": None if run.external else run.engine,
        "epochs": run.stages[-1].epochs if run.stages else None,
    }


def _captions(corpus: CorpusRecord) -> str:
    return f"{corpus.name} ({corpus.size:,})" + f" by {corpus.encoder}" * bool(corpus.encoder)


def run_record(result: Result) -> dict[str, Any]:
    run = result.run
    return {
        "method": run.method,
        "dataset": run.data.dataset,
        "protocol": run.data.protocol,
        "preset": run.preset,
        "backbone": run.backbone.name,
        "k": run.k,
        "seed": run.seed,
        **scores_of(result),
        "seconds": result.cold_seconds,
        "clusters": result.clusters,
        "occupied_clusters": result.occupied_clusters,
        "changed": result.changed,
        "split_changed": run.data.changed,
        **run_facts(result),
        "external": run.external,
        "id": run.id,
        **{f"test_{k}": v for k, v in (result.test.metrics.standard if result.test else ())},
    }


def entry_record(entry: Entry) -> dict[str, Any]:
    record = dict.fromkeys(_FIELDS) | {
        "method": entry.method,
        "dataset": entry.data.name,
        "protocol": entry.board.protocol,
        "preset": entry.board.preset,
        "backbone": entry.backbone,
        "k": entry.board.k,
        "kind": entry.kind,
        **{name: entry.mean(name) for name in (*ACCURACIES, *METRICS["clustering"])},
        **{f"{name}_std": entry.spread(name) for name in ACCURACIES},
        "seconds": entry.seconds,
        "changed": entry.name.removeprefix(entry.method).strip(),
        "split_changed": entry.board.split_changes,
        "notes": entry.remark,
        "rule": entry.rule,
        "source": entry.source,
        "gap": entry.gap,
        "data_fingerprint": entry.data.fingerprint,
        "scored": "held-out" if entry.board.held_out else "U",
    }
    if results := entry.results:
        record |= run_facts(results[0]) | {
            "seeds": len(results),
            "clusters": sum(result.clusters for result in results) / len(results),
            "occupied_clusters": min(
                filter(None, (r.occupied_clusters for r in results)), default=None
            ),
            "notes": "; ".join(_notes(results)),
        }
    return record


def _notes(results: Sequence[Result]) -> Iterator[str]:
    yield from results[0].notes
    if results[0].run.class_names:
        yield "reads the names of known classes"
    if results[0].run.text_tower_sha256:
        yield "uses a text encoder"
    if results[0].run.harness_edits:
        yield "with gcdbench itself edited"
    if collapsed := list(filter(_has_collapsed, results)):
        worst = min(collapsed, key=lambda result: result.occupied_clusters or 0)
        seeds = f" in {len(collapsed)} of {len(results)} seeds" * (len(results) > 1)
        yield f"collapsed{seeds}: {worst.occupied_clusters} of {worst.clusters} clusters used"


def _has_collapsed(result: Result) -> bool:
    """Whether at most half of the clusters that U could fill hold an image."""
    data, has_old = result.run.data, result.metrics.standard.old is not None
    room = min(result.clusters - data.known_classes * (not has_old), data.unlabelled)
    return 2 * (result.occupied_clusters or room) <= room


def entries_as_json(entries: Sequence[Entry]) -> str:
    return json.dumps([entry_record(entry) for entry in entries], indent=1) + "\n"


def entries_as_csv(entries: Sequence[Entry]) -> str:
    rows = (entry_record(entry).values() for entry in entries)
    return to_csv(
        _FIELDS, ([round(v, 4) if isinstance(v, float) else v for v in row] for row in rows)
    )
