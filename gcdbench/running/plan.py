"""Turning a request into jobs. Whatever can be refused is refused here, before any work."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product

from gcdbench.authoring.registry import BrokenPlugin
from gcdbench.backbones.catalogue import BACKBONES, Backbone
from gcdbench.backbones.names import find_backbone
from gcdbench.data.catalogue import DIGITS, load_dataset
from gcdbench.data.corpora import Corpus, open_corpus
from gcdbench.data.dataset import Dataset, Images
from gcdbench.data.presets import PRESETS, find_preset
from gcdbench.data.splits import make_split, subsample
from gcdbench.errors import GcdbenchError, describe, unknown
from gcdbench.provenance.released import edits_fingerprint
from gcdbench.running.job import Job
from gcdbench.running.problem import Problem
from gcdbench.running.request import Request
from gcdbench.running.variants import Methods, Variants
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.console import notice
from gcdbench.training.loggers import check_installed


@dataclass
class Plan:
    request: Request
    failures: list[str] = field(default_factory=list)
    asked: list[Job] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        """Those asked for, each after the run that it starts from."""
        return list({each: None for job in self.asked for each in [*job.lineage()][::-1]})

    def add(self, jobs: Iterable[Job]) -> None:
        self.asked = list(dict.fromkeys([*self.asked, *jobs]))

    def fail(self, *messages: str) -> None:
        for message in messages:
            if message not in self.failures:
                notice(message, "red")
                self.failures.append(message)

    @contextmanager
    def containing(self, method: str) -> Iterator[None]:
        """A fault in one plugin's own code must not stop the others."""
        try:
            yield
        except BrokenPlugin as error:
            self.fail(str(error))
        except (GcdbenchError, OSError):
            raise
        except Exception as error:
            self.fail(f"The plugin {method} is broken: {describe(error)}")


def make_plan(request: Request, compute: Compute, on_gpus: bool = False) -> Plan:
    """`on_gpus` says that the runs will get a GPU, though this machine may have none."""
    plan = Plan(request)
    if request.preset is not None and request.preset not in PRESETS:
        raise unknown("preset", request.preset, PRESETS)
    if request.test and not request.save:
        raise GcdbenchError("--test places images by each run's model, so leave out --no-save.")
    check_installed(request.log)
    methods = Methods(request, plan.containing, plan.failures)
    backbones = [find_backbone(name) for name in dict.fromkeys(request.backbone)]
    own_corpus = None if request.captions is None else open_corpus(request.captions)
    retriever = _find_retriever(request.retriever) if request.retriever else None
    variants, edits = Variants(request, methods.starts), edits_fingerprint()

    for problem in _problems(request, compute, on_gpus or compute.on_gpu):
        preset = problem.preset
        corpus: Corpus = (
            open_corpus(preset.corpus, preset.caption_limit) if own_corpus is None else own_corpus
        )
        if not problem.has_images and (backbones or request.resolution):
            raise GcdbenchError(
                f"{problem.dataset.name} holds features, so no backbone runs on it."
            )
        for method in methods.asked:
            with plan.containing(method.name):
                for backbone in backbones or [find_backbone(method.backbone)]:
                    job = Job(problem, method, backbone, {}, corpus, harness_edits=edits)
                    job = replace(
                        job, prefers_own_corpus=own_corpus is None, asked_retriever=retriever
                    )
                    if not (reason := variants.refusal(job)):
                        plan.add(variants.of(job))
                    elif request.methods:
                        plan.fail(f"{method.name} cannot run on {problem.dataset.name}: {reason}.")
                    else:
                        notice(f"Leaving out {method.name}: {reason}.")
    trained = [job for job in plan.jobs if job.stages and job.method_type in methods.asked]
    if methods.assigning and not trained and not plan.failures:
        raise GcdbenchError(
            "--assign clusters the features of trained runs, and none of these trains."
        )
    for start, method in product(trained, methods.assigning):
        with plan.containing(method.name):
            job = replace(start, method_type=method, asked={}, start=start)
            if reason := variants.refusal(job):
                plan.fail(f"{job.name} cannot run on {job.problem.dataset.name}: {reason}.")
            else:
                plan.add(variants.at_seed(job))
    return plan


def _find_retriever(name: str) -> Backbone:
    if not (backbone := find_backbone(name)).text_model:
        choices = [each.name for each in BACKBONES.values() if each.text_model and each.pretrained]
        raise GcdbenchError(
            f"--retriever {name} has no text encoder. Choose {' or '.join(choices)}, or give "
            f"open_clip weights for one of them, as in {choices[0]}:FILE."
        )
    return backbone


def _default_preset(dataset: Dataset, on_gpus: bool) -> str:
    """`digits` is for a first try, which has to take minutes on any machine."""
    is_slow = isinstance(dataset.items, Images) and not on_gpus
    return "quick" if is_slow or dataset.name == DIGITS else "paper"


def _problems(request: Request, compute: Compute, on_gpus: bool) -> Iterator[Problem]:
    for name in dict.fromkeys(request.dataset):
        dataset = load_dataset(name, request.data)
        preset = find_preset(request.preset or _default_preset(dataset, on_gpus), dataset)
        if request.views is not None:
            preset = replace(preset, views=request.views or None)
        for protocol in dict.fromkeys(request.protocol):
            split = make_split(
                dataset,
                protocol,
                request.known_classes,
                request.labelled_fraction,
                request.split_seed,
            )
            split = subsample(split, preset)
            least, most = split.num_known + split.only_new, len(split.indices)
            if isinstance(request.k, int) and not least <= request.k <= most:
                raise GcdbenchError(
                    f"--k {request.k} is not possible: {dataset.name} has {split.num_known} known "
                    f"classes and {most:,} images. The closest valid value is "
                    f"{min(max(request.k, least), most)}."
                )
            problem = Problem(split, preset, compute, name)
            if request.test:  # Reads and checks the held-out images, before any work.
                notice(
                    f"{dataset.name} has {len(problem.held_out.dataset.keys):,} held-out images."
                )
            yield problem
