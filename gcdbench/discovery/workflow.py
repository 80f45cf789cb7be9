"""`discover` and `predict`, from folders to output files."""

from itertools import count
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.authoring.context import Context
from gcdbench.authoring.registry import Registry
from gcdbench.authoring.task import Task
from gcdbench.backbones.inputs import Inputs
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.names import find_backbone, stored_backbone
from gcdbench.backbones.network import geometry
from gcdbench.backbones.weights import weights_digest
from gcdbench.data.image_files import FileImages
from gcdbench.discovery import model as saved
from gcdbench.discovery.contact_sheet import contact_sheet
from gcdbench.discovery.labels import read_labels
from gcdbench.discovery.model import About, Model, Placement
from gcdbench.discovery.photos import Photos
from gcdbench.discovery.table import FILE_NAME as TABLE
from gcdbench.discovery.table import Placed, Predicted, as_csv
from gcdbench.errors import GcdbenchError
from gcdbench.parts.heads import unit
from gcdbench.running.model import Model as RunModel
from gcdbench.running.solve import assign
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.console import notice
from gcdbench.storage.files import atomic_write, check_writable

METHOD, PAGE = "graph-gcd", "groups.html"


def discover(
    folder: Path,
    labels: Path,
    out: Path,
    backbone_name: str,
    k: int | None,
    resolution: int | None,
    device: str,
    seed: int,
) -> list[Placed]:
    if not 0 <= seed < 2**32:
        raise GcdbenchError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    backbone, compute = find_backbone(backbone_name), choose_compute(device)
    resolution = geometry(backbone, resolution or backbone.resolution).resolution
    photos = Photos.read(folder)
    labelled = read_labels([labels], photos)
    # Each distinct image once, in an order by content. Examples may lie outside the folder.
    path_of = dict(zip(photos.images.content_keys().tolist(), photos.images.paths, strict=True))
    path_of |= {key: path for key, (path, _) in labelled.items()}
    keys = np.array(sorted(path_of), np.uint64)
    known = sorted({label for _, label in labelled.values()})
    ids = np.array(
        [known.index(labelled[key][1]) if key in labelled else -1 for key in keys.tolist()]
    )
    if (ids >= 0).all():
        raise GcdbenchError("Every photo has a label already, so there is nothing to discover.")
    if k is not None and not len(known) <= k <= len(keys):
        raise GcdbenchError(
            f"--k counts known groups too, so it must be from {len(known)} to {len(keys)}."
        )
    check_writable(out, "--out")
    notice(
        f"{len(photos.images.paths):,} photos, and {len(labelled):,} labels in {len(known)} classes"
    )

    images = FileImages([path_of[key] for key in keys.tolist()], own_photos=True)
    context = Context(Inputs(ImageSet(images.load, keys), compute), backbone, resolution, ids)
    task = Task(len(known), k, False, seed, context)
    method = Registry().find(METHOD)[0].load()
    with compute.active():
        # People choose what to label, so their counts say nothing of how large classes are.
        clusters = assign(
            method(task, method.settings_type().model_validate({"random_labels": False}))
        ).clusters
    groups = _largest_new_first(clusters.cpu(), len(known))
    about = About(
        backbone=backbone.typed or backbone.name,
        weights_sha256=weights_digest(backbone),
        resolution=resolution,
        groups=known + _new_names(int(groups.max()) + 1 - len(known), known),
        known=len(known),
    )
    features = task.features().cpu()
    model = Model.fit(about, features, groups, _signed(keys), torch.from_numpy(ids >= 0))
    own_keys = photos.images.content_keys()
    placement = model.place(features[np.searchsorted(keys, own_keys)], _signed(own_keys))
    placed = _rows(photos, placement, about)
    page = contact_sheet(photos, placement, about)
    _write(
        out,
        {TABLE: as_csv(placed).encode(), PAGE: page.encode(), saved.FILE_NAME: model.to_bytes()},
    )
    notice(f"Found {len(about.groups) - len(known)} new groups. See {out / PAGE}")
    return placed


def predict(model_folder: Path, folder: Path, device: str) -> list[Placed]:
    model = Model.load(model_folder)
    about, photos = model.about, Photos.read(folder)
    backbone = stored_backbone(about.backbone)
    if weights_digest(backbone) != about.weights_sha256:
        raise GcdbenchError(
            f"The {backbone.name} weights here are not those of this model. Run `discover` again."
        )
    keys = photos.images.content_keys()
    inputs = Inputs(ImageSet(photos.images.load, keys), choose_compute(device))
    return _rows(
        photos,
        model.place(unit(inputs.store(backbone, about.resolution).features()).cpu(), _signed(keys)),
        about,
    )


def predict_by_run(model: RunModel, folder: Path) -> list[Predicted]:
    photos = Photos.read(folder)
    return [
        Predicted(name, cluster, model.name(cluster), "known" if model.is_known(cluster) else "new")
        for name, cluster in zip(photos.names, model.predict(photos.images).tolist(), strict=True)
    ]


def _signed(keys: NDArray[np.uint64]) -> Tensor:
    return torch.from_numpy(keys.view(np.int64))


def _largest_new_first(clusters: Tensor, known: int) -> Tensor:
    """Renumber the new clusters by falling size, which also closes any gaps."""
    order = clusters.bincount()[known:].argsort(descending=True, stable=True)
    return torch.cat([torch.arange(known), known + order.argsort()])[clusters]


def _new_names(number: int, taken: list[str]) -> list[str]:
    names = (f"new-{n:0{len(str(number))}}" for n in count(1))
    free = (name for name in names if name not in {label.casefold() for label in taken})
    return [next(free) for _ in range(number)]


def _rows(photos: Photos, placement: Placement, about: About) -> list[Placed]:
    columns = zip(
        photos.names,
        placement.groups.tolist(),
        placement.confidence.tolist(),
        placement.labelled.tolist(),
        strict=True,
    )
    return [
        Placed(
            name,
            about.groups[group],
            round(confidence, 3),
            "labelled" if given else "known" if group < about.known else "new",
        )
        for name, group, confidence, given in columns
    ]


def _write(out: Path, files: dict[str, bytes]) -> None:
    """An earlier run's files move aside together, before any new one appears."""
    if earlier := [out / name for name in files if (out / name).exists()]:
        archive = next(path for n in count(1) if not (path := out / f"earlier-{n}").exists())
        archive.mkdir()
        for path in earlier:
            path.rename(archive / path.name)
        notice(f"The earlier output is now in {archive}")
    for name, content in files.items():
        with atomic_write(out / name) as file:
            file.write(content)
