"""From a job to the `Run` that names it, and to its stored result."""

from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from gcdbench.authoring.settings import as_stored
from gcdbench.backbones.catalogue import language_partner
from gcdbench.backbones.weights import weights_digest
from gcdbench.errors import GcdbenchError
from gcdbench.results.identity import data_record
from gcdbench.results.schema import ENGINE, BackboneRecord, CorpusRecord, Result, Run
from gcdbench.results.store import read_result
from gcdbench.running.job import Job
from gcdbench.storage.files import fingerprint

_planned: WeakKeyDictionary[Job, Run] = WeakKeyDictionary()


def run_of(job: Job, precision: str | None = None) -> Run:
    """With the files that the plugin has used so far, which may grow while it runs."""
    run, source = _as_planned(job), job.code.fingerprint(vars(job.settings).values())
    changes: dict[str, object] = {"precision": run.precision and (precision or run.precision)}
    if job.start:
        start = run_of(job.start, precision)
        changes["start"] = start.model_copy(update={"seed": 0}).id  # So that seeds are averaged.
        source = fingerprint(source, start.method_source, start.method_version)
    return run.model_copy(update={"method_source": source, **changes})


def key_of(job: Job) -> str:
    """Names the job between processes, each of which may settle the precision for itself."""
    own = _as_planned(job).model_copy(update={"precision": None}).id
    return fingerprint(own, key_of(job.start)) if job.start else own


def stored_result(job: Job, results: Path, any_precision: bool = False) -> Result | None:
    """The job's result, if it is already there with everything that was asked for."""
    for precision in ("bf16", "fp32") if any_precision else [None]:
        wanted = run_of(job, precision)
        with suppress(GcdbenchError):
            result = read_result(wanted.path(results))
            lacks_curve = job.records_curve and not any(e.accuracy for e in result.curve)
            if result.run.id == wanted.id and not lacks_curve:
                return result
    return None


def _as_planned(job: Job) -> Run:
    """Downloads the weights and the corpus, since their fingerprints are part of it."""
    if job in _planned:
        return _planned[job]
    problem, method, corpus = job.problem, job.method_type, job.corpus
    trained, partner = job.regrouped or job, language_partner(job.backbone)
    backbone, captions = BackboneRecord(name="features"), None
    if problem.has_images:
        backbone = BackboneRecord(
            name=job.backbone.name,
            weights=job.backbone.architecture,
            sha256=weights_digest(job.backbone),
            resolution=job.resolution,
        )
    lineage = list(job.lineage())  # What an earlier run knew, this one knows.
    if any(each.captions_per_image for each in lineage):
        captions = CorpusRecord(
            name=corpus.name,
            size=len(corpus),
            fingerprint=corpus.fingerprint,
            encoder_sha256=weights_digest(job.retriever),
            encoder=job.other_retriever.name if job.other_retriever else None,
        )
    reads_names = any(each.method_type.reads_class_names for each in lineage)
    has_tower = any(each.method_type.uses_text_tower for each in lineage)
    _planned[job] = Run(
        method=job.name,
        method_version=method.version,
        method_source=job.code.at_import,
        engine=ENGINE,
        settings=as_stored(job.settings),
        data=data_record(problem.split),
        preset=problem.preset.name,
        backbone=backbone,
        captions=captions,
        stages=trained.lengths,
        views=trained.bank,
        precision=problem.compute.precision if problem.has_images else None,
        k=job.k,
        seed=job.seed,
        harness_edits=job.harness_edits,
        class_names=fingerprint(job.known_names) if reads_names else None,
        text_tower_sha256=weights_digest(partner) if has_tower else None,
    )
    return _planned[job]
