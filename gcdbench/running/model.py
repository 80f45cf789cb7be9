"""A finished run's model, brought back to embed and place other images."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from gcdbench.authoring.context import Context
from gcdbench.authoring.method import Method, TrainedMethod, give_centres
from gcdbench.authoring.registry import Registry, code_of
from gcdbench.authoring.task import Task
from gcdbench.backbones.catalogue import BACKBONES, Backbone
from gcdbench.backbones.encoder import point_at
from gcdbench.backbones.inputs import Inputs
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.names import stored_backbone
from gcdbench.backbones.weights import weights_digest
from gcdbench.data.corpora import open_corpus
from gcdbench.data.features import within_float32
from gcdbench.data.given_images import given_images
from gcdbench.errors import GcdbenchError, describe
from gcdbench.results.schema import Run
from gcdbench.results.store import read_result
from gcdbench.running.job import Job
from gcdbench.running.naming import run_of
from gcdbench.running.origin import Origin
from gcdbench.running.solve import checked_clusters
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.console import notice
from gcdbench.runtime.process import borrowed_process
from gcdbench.training.saved_model import SavedModel
from gcdbench.training.seeds import seed_globals
from gcdbench.training.trainer import build


class Model:
    """What a run learnt. Get one from `gcdbench.load_model`.

    Images may be a folder, a file, a list of files or of PIL images, or a uint8 array. A run on a
    file of features takes an array of those instead.
    """

    def __init__(
        self,
        run: Run,
        saved: SavedModel,
        method_type: type[Method],
        context: Context,
        source: "Model | None" = None,
    ) -> None:
        self._run, self._saved, self._method_type = run, saved, method_type
        self._context, self._source, self.compute = context, source, context.compute

    def embed(self, images: Any) -> NDArray[np.float32]:
        """The method's features, one row for each image."""
        with borrowed_process():
            return self.features_of(self._inputs(images)).cpu().numpy()

    def predict(self, images: Any) -> NDArray[np.int64]:
        """Each image's cluster, numbered as in the run's predictions. `name` says what one is."""
        with borrowed_process():
            return self.clusters_of(self._inputs(images))

    def clusters_of(self, inputs: Inputs) -> NDArray[np.int64]:
        features = self.features_of(inputs)
        with self._in_its_code(), torch.no_grad():
            answer = self._method.predict(features)
        saved, own = self._saved, checked_clusters(answer, len(features), "predict").tolist()
        numbers = dict(zip(saved.centres.clusters.tolist(), saved.numbers.tolist(), strict=True))
        spare = max(*numbers.values(), len(saved.about.known_names))  # For one that stayed empty.
        return np.array([numbers.get(cluster, spare + 1 + cluster) for cluster in own], np.int64)

    def name(self, cluster: int) -> str:
        """The known class whose labelled images this cluster holds, or else `new-N`."""
        names = self._saved.about.known_names
        return names[cluster] if self.is_known(cluster) else f"new-{cluster}"

    def is_known(self, cluster: int) -> bool:
        """Whether the cluster stands for a class that had labels."""
        return cluster in self.labelled_classes

    def features_of(self, inputs: Inputs) -> Tensor:
        count = len(inputs.items.keys if isinstance(inputs.items, ImageSet) else inputs.items)
        context = replace(self._context, inputs=inputs, labels=np.full(count, -1), retrieved={})
        if self._source:
            context.trained_features = self._source.features_of(inputs)
        with self._in_its_code(), context.compute.active(), torch.no_grad():
            method = self._method
            method.task = self._task(context)
            if self._is_trained:
                point_at(method, context.store)
            seed_globals(self._run.seed, "assign")
            return method.embed().float()

    @property
    def state(self) -> dict[str, Tensor]:
        return self._saved.state

    @property
    def placement(self) -> str:
        has_own = self._method_type.predict is not Method.predict
        return "the method's own classifier" if has_own else "the nearest cluster mean"

    @cached_property
    def labelled_classes(self) -> set[int]:
        return set(self._saved.labels.tolist()) - {-1}

    @property
    def _is_trained(self) -> bool:
        return bool(self._run.stages) and issubclass(self._method_type, TrainedMethod)

    def _in_its_code(self) -> Any:
        return code_of(self._method_type).active(self._run.settings.values())

    def _task(self, context: Context) -> Task:
        about = self._saved.about
        return Task(len(about.known_names), about.k, about.only_new, self._run.seed, context)

    @cached_property
    def _method(self) -> Method:
        """It is built on a blank in place of each training image, and then gets its saved state."""
        labels, saved = self._saved.labels.numpy(), self._saved
        blanks = ImageSet(lambda _: Image.new("RGB", (8, 8)), np.zeros(len(labels), np.uint64))
        context = replace(self._context, inputs=self._context.inputs.beside(blanks), retrieved={})
        try:
            settings = self._method_type.settings_type().model_validate(self._run.settings)
            method = self._method_type(self._task(context), settings)
            if isinstance(method, TrainedMethod) and self._is_trained:
                with torch.enable_grad():
                    build(method, context)
            _restore(method, saved.state, context.compute.device)
        except GcdbenchError:
            raise
        except Exception as error:
            raise GcdbenchError(
                f"The saved model does not fit the code of {saved.about.method} as it is now: "
                f"{' '.join(describe(error).split())[:300]}"
            ) from error
        give_centres(method, saved.centres)
        return method.eval()

    def _inputs(self, images: Any) -> Inputs:
        if self._run.backbone.sha256:
            given = given_images(images)
            return self._context.inputs.beside(ImageSet(given.load, given.content_keys()))
        rows, width = np.array(images), (self._source or self)._saved.centres.means.shape[1]
        if (
            rows.dtype.kind not in "fiub"
            or rows.shape[1:] != (width,)
            or not np.isfinite(rows).all()
        ):
            raise GcdbenchError(
                f"This run was on features, so its model takes finite rows of {width} numbers."
            )
        return self._context.inputs.beside(within_float32(rows))


def model_of(job: Job, results: Path, inputs: Inputs) -> Model:
    """A finished job's model, which shares its frozen weights with `inputs`."""
    run, context = run_of(job), replace(job.new_context(), inputs=inputs)
    source = model_of(job.regrouped, results, inputs) if job.regrouped else None
    saved = SavedModel.load(run.local_files(results), run.id)
    return Model(run, saved, job.method_type, context, source)


def open_model(
    path: Path, device: str = "auto", method: str | None = None, **places: str | None
) -> Model:
    """`method` and `places` (`backbone`, `captions`, `retriever`) replace the run's files."""
    run, folder = read_result(path).run, path.with_suffix("")
    if run.external:
        raise GcdbenchError(f"{path} scores another program's predictions, so it has no model.")
    saved = SavedModel.load(folder, run.id)
    origin = Origin.load(folder).model_copy(update={k: v for k, v in places.items() if v})
    about, source = saved.about, None
    if about.features_from:
        source = open_model(path.with_name(about.features_from), device, method, **places)
    compute = choose_compute(device)
    if run.precision == "fp32":
        compute = replace(compute, precision="fp32")
    context = Context(
        Inputs(np.empty(0, np.float32), compute),
        _backbone(run, origin),
        run.backbone.resolution or 0,
        saved.labels.numpy(),
        known_names=tuple(about.known_names) if run.class_names else None,
        has_text_tower=bool(run.text_tower_sha256),
    )
    if run.captions and not source:
        context.corpus = open_corpus(origin.captions or run.captions.name, origin.caption_limit)
        if context.corpus.fingerprint != run.captions.fingerprint:
            raise GcdbenchError(f"The captions in {context.corpus.name} are not those of this run.")
        if name := run.captions.encoder:
            digest = run.captions.encoder_sha256
            context.retriever = _same_weights(name, digest, origin.retriever, "--retriever")
    method_type = find_method(about.method, (None if source else method) or origin.method)
    if about.code != code_of(method_type).fingerprint(run.settings.values()):
        if not method:
            raise GcdbenchError(
                f"The code of {about.method} has changed since this run, so it may give other "
                "features. Name the file to use, the earlier one or this one, with --method FILE."
            )
        notice(f"Using {method}, which is not the code that this run had.", "yellow")
    return Model(run, saved, method_type, context, source)


def _backbone(run: Run, origin: Origin) -> Backbone:
    if not run.backbone.sha256:
        return BACKBONES["dino"]  # A run on features never loads it.
    return _same_weights(run.backbone.name, run.backbone.sha256, origin.backbone, "--backbone")


def _same_weights(name: str, sha256: str, place: str | None, option: str) -> Backbone:
    if "@" in name and not place:
        raise GcdbenchError(f"Give the weight file of {name} with {option} FILE.")
    backbone = stored_backbone(place or name)
    if weights_digest(backbone) != sha256:
        raise GcdbenchError(f"The {backbone.name} weights here are not those of this run.")
    return backbone


def find_method(name: str, file: str | None) -> type[Method]:
    registry = Registry()
    if not (Path(file).expanduser().is_file() if file else name in registry.names):
        raise GcdbenchError(f"The code of {name} is not here. Give its file with --method FILE.")
    for plugin in registry.find(file or name):
        if plugin.name == name:
            return plugin.load()
    raise GcdbenchError(f"{file} does not define the method '{name}'.")


def _restore(method: Method, state: dict[str, Tensor], device: torch.device) -> None:
    """Buffers that a hook or `assign` made, or resized, are not there yet in a new instance."""
    parameters = dict(method.named_parameters(remove_duplicate=False))
    for name, value in state.items():
        if name not in parameters:
            owner, _, buffer = name.rpartition(".")
            method.get_submodule(owner).register_buffer(buffer, value.to(device))
    method.load_state_dict(state)
