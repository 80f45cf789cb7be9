"""`discover` and `predict`, from folders to output files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.catalogue import Backbone, language_partner
from gcdbench.backbones.inputs import Inputs
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.names import find_backbone, stored_backbone
from gcdbench.backbones.network import geometry
from gcdbench.backbones.weights import weights_digest
from gcdbench.data.image_files import FileImages
from gcdbench.discovery import output
from gcdbench.discovery.corrections import NO_GROUP
from gcdbench.discovery.fitting import Fit, fit
from gcdbench.discovery.labels import Labels, read_labels
from gcdbench.discovery.model import NONE, About, Model, Placement
from gcdbench.discovery.naming import open_names, suggest_names
from gcdbench.discovery.photos import Photos
from gcdbench.discovery.review import PAGE, Review
from gcdbench.discovery.table import Placed, Predicted
from gcdbench.errors import GcdbenchError
from gcdbench.parts.heads import unit
from gcdbench.running.model import Model as RunModel
from gcdbench.runtime.compute import Compute, choose_compute
from gcdbench.runtime.console import notice
from gcdbench.storage.files import check_writable


@dataclass(frozen=True)
class Options:
    backbone: str
    k: int | None
    resolution: int | None
    device: str
    seed: int
    names: str
    file_column: str | None
    label_column: str | None


def discover(folder: Path, labels: Sequence[Path], out: Path, options: Options) -> list[Placed]:
    if not 0 <= options.seed < 2**32:
        raise GcdbenchError(f"--seed must be from 0 to {2**32 - 1}, not {options.seed}.")
    backbone, compute = find_backbone(options.backbone), choose_compute(options.device)
    resolution = geometry(backbone, options.resolution or backbone.resolution).resolution
    names = open_names(options.names) if options.names else None
    photos, earlier = Photos.read(folder), partial(output.earlier_guesses, out=out)
    labelled = read_labels(labels, photos, options.file_column, options.label_column, earlier)
    images = _distinct_images(photos, labelled)
    known = sorted({label for _, label in labelled.values()})
    id_of = {key: known.index(label) for key, (_, label) in labelled.items()}
    ids = torch.tensor([id_of.get(key, -1) for key in images.keys.tolist()])
    if options.k is not None and not len(known) <= options.k <= len(ids):
        raise GcdbenchError(
            f"--k counts known groups too, so it must be from {len(known)} to {len(ids)}."
        )
    check_writable(out, "--out")
    if names:
        weights_digest(language_partner(backbone))  # A failed download then wastes no work.
    notice(
        f"{len(photos.images.paths):,} photos, and {len(labelled):,} labels in {len(known)} classes"
    )

    def describe(groups: int) -> About:
        return About(
            backbone=backbone.typed or backbone.name,
            weights_sha256=weights_digest(backbone),
            resolution=resolution,
            groups=known + _new_names(groups - len(known), known),
            known=len(known),
        )

    features = _features(images, backbone, resolution, compute)
    found = fit(features, ids, _signed(images.keys), options.k, options.seed, describe)
    del features
    about, own = found.model.about, np.searchsorted(images.keys, photos.images.content_keys())
    row_of = dict(zip(own.tolist(), range(len(own)), strict=True))
    review = Review(
        photos,
        _rows(photos, found.placement.of(torch.from_numpy(own)), about),
        about.groups,
        about.known,
        found.scenes.numpy()[own],
        [row_of[image] for image in found.to_label.tolist()],
        suggest_names(names, _typical(found), images, backbone, compute) if names else {},
        outside_labels=len(row_of) < len(ids),
    )
    output.write(out, found.model, review)
    scenes = int(found.scenes.max()) + 1
    notice(
        f"Found {len(about.groups) - len(known)} new groups in {scenes:,} scenes. See {out / PAGE}"
    )
    return list(review.rows)


def predict(model_folder: Path, folder: Path, device: str) -> list[Placed]:
    model = Model.load(model_folder)
    about, photos = model.about, Photos.read(folder)
    backbone = stored_backbone(about.backbone)
    if weights_digest(backbone) != about.weights_sha256:
        raise GcdbenchError(
            f"The {backbone.name} weights here are not those of this model. Run `discover` again."
        )
    images = ImageSet(photos.images.load, photos.images.content_keys())
    features = _features(images, backbone, about.resolution, choose_compute(device))
    return _rows(photos, model.place(features, _signed(images.keys)), about)


def predict_by_run(model: RunModel, folder: Path) -> list[Predicted]:
    photos = Photos.read(folder)
    return [
        Predicted(name, cluster, model.name(cluster), "known" if model.is_known(cluster) else "new")
        for name, cluster in zip(photos.names, model.predict(photos.images).tolist(), strict=True)
    ]


def _distinct_images(photos: Photos, labelled: Labels) -> ImageSet:
    """Each image once, in an order by content. Examples may lie outside the folder."""
    path_of = dict(zip(photos.images.content_keys().tolist(), photos.images.paths, strict=True))
    path_of |= {key: path for key, (path, _) in labelled.items()}
    keys = sorted(path_of)
    files = FileImages([path_of[key] for key in keys], own_photos=True)
    return ImageSet(files.load, np.array(keys, np.uint64))


def _features(images: ImageSet, backbone: Backbone, resolution: int, compute: Compute) -> Tensor:
    with compute.active():
        return unit(Inputs(images, compute).store(backbone, resolution).features()).cpu()


def _typical(found: Fit) -> dict[str, NDArray[np.int64]]:
    """For each new group, one image of each scene, the most typical first."""
    order = found.typicality.argsort(descending=True, stable=True).numpy()
    order = order[np.sort(np.unique(found.scenes.numpy()[order], return_index=True)[1])]
    about, groups = found.model.about, found.placement.groups.numpy()[order]
    return {about.groups[n]: order[groups == n] for n in range(about.known, len(about.groups))}


def _signed(keys: NDArray[np.uint64]) -> Tensor:
    return torch.from_numpy(keys.view(np.int64))


def _new_names(number: int, taken: list[str]) -> list[str]:
    names = (f"new-{n:0{len(str(number))}}" for n in count(1))
    free = (name for name in names if name not in {label.casefold() for label in taken})
    return [next(free) for _ in range(number)]


def _rows(photos: Photos, placement: Placement, about: About) -> list[Placed]:
    def row(name: str, group: int, confidence: float, given: bool) -> Placed:
        if group == NONE:
            return Placed(name, NO_GROUP, 0.0, "none")
        return Placed(
            name,
            about.groups[group],
            round(confidence, 3),
            "labelled" if given else "known" if group < about.known else "new",
        )

    columns = (placement.groups, placement.confidence, placement.labelled)
    return list(map(row, photos.names, *(column.tolist() for column in columns)))
