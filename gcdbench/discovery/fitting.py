"""From the features and labels of photos to their scenes, groups and model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gcdbench.discovery.advice import most_helpful
from gcdbench.discovery.census import graph_of, isolation
from gcdbench.discovery.grouping import group
from gcdbench.discovery.model import About, Model, Placement
from gcdbench.discovery.scenes import find_scenes, scene_labels, scene_means
from gcdbench.parts.graph import NeighbourGraph
from gcdbench.parts.heads import unit
from gcdbench.parts.whitening import principal_whitening, within_class_whitening

MOST_GROUPED = 12_000  # Scenes, half of them labelled at most. The model places the rest.
# A logistic fit on the development sets, adjusted by hand. A group is less often right
# where its neighbours lie outside it, and where it is small.
ISOLATION_WEIGHT, SMALLNESS_WEIGHT, LEAST_TRUST = 4.0, 1.4, -4.1
BESIDE_A_LABEL = 0.99  # The confidence of a labelled photo's other frames.
# A photo is like no group if it is less alike than this share of the members are, and also well
# below the usual member.
STRANGE_SHARE, STRANGE_RATIO = 0.05, 0.75


@dataclass(frozen=True)
class Fit:
    model: Model
    placement: Placement
    scenes: Tensor
    typicality: Tensor  # Of each photo: its scene's cosine with the group's prototype.
    to_label: Tensor  # Photos, the most helpful first.


def fit(
    features: Tensor,
    labels: Tensor,
    keys: Tensor,
    k: int | None,
    seed: int,
    describe: Callable[[int], About],
) -> Fit:
    """The photos' order must say nothing about them. `describe` is given the number of groups."""
    scenes = find_scenes(features, labels, k or 0)
    means, given = scene_means(features, scenes), scene_labels(labels, scenes)
    sample = _sample(given, max(MOST_GROUPED, 4 * (k or 0)))
    points = means[sample]
    found = group(points, given[sample], k, seed)
    model, graph = _model(describe(int(found.max()) + 1), points, found)

    similarities = model.similarities(means)
    groups = similarities.argmax(1).index_put((sample,), found).where(given < 0, given)
    confidence = model.confidence(similarities, groups).masked_fill(given >= 0, BESIDE_A_LABEL)
    placement = Placement(
        groups[scenes], confidence[scenes].masked_fill(labels >= 0, 1), labels >= 0
    )
    helpful = sample[most_helpful(graph, confidence[sample], given[sample] >= 0)]
    first_frames = scenes.argsort(stable=True)[scenes.bincount().cumsum(0) - scenes.bincount()]
    model = replace(
        model,
        seen_keys=keys,
        seen_groups=placement.groups,
        seen_labelled=placement.labelled,
        seen_confidence=placement.confidence,
    )
    typicality = similarities.gather(1, groups[:, None])[scenes, 0]
    return Fit(model, placement, scenes, typicality, first_frames[helpful])


def _sample(labels: Tensor, most: int) -> Tensor:
    """The rows to group. Where labels are too many, each class keeps its first ones."""
    if len(labels) <= most:
        return torch.arange(len(labels))
    rows = [(labels == label).nonzero()[:, 0] for label in range(int(labels.max()) + 1)]
    kept = torch.cat([own[: max(most // (2 * len(rows)), 1)] for own in rows])
    return torch.cat([kept, (labels < 0).nonzero()[: max(most - len(kept), 0), 0]]).sort().values


def _model(about: About, points: Tensor, groups: Tensor) -> tuple[Model, NeighbourGraph]:
    """A model that has seen no photo yet, and the graph of the points."""
    count, sizes = len(about.groups), groups.bincount()
    mean = points.mean(0) * (count > 1)  # One group would have no direction from its own mean.
    centred = points - mean
    projection = principal_whitening(centred)
    whitened = unit(centred @ projection)
    graph = graph_of(whitened)
    projection = projection @ within_class_whitening(whitened, groups)
    prototypes = scene_means(unit(centred @ projection), groups)
    smallness = (sizes / sizes.median()).log().clamp_max(0)
    trust = ISOLATION_WEIGHT * isolation(groups, graph) + SMALLNESS_WEIGHT * smallness

    directions = unit(centred)
    sums = directions.new_zeros(count, points.shape[1]).index_add_(0, groups, directions)
    # Each point against the rest of its group, as a new photo would be.
    likeness = (directions * unit(sums[groups] - directions)).sum(1)[sizes[groups] > 1]
    least = torch.zeros(())
    if len(likeness):
        least = likeness.quantile(STRANGE_SHARE).minimum(STRANGE_RATIO * likeness.median())
    unseen = groups[:0], groups[:0], groups[:0].bool(), mean[:0]
    model = Model(
        about, mean, projection, prototypes, *unseen, trust + LEAST_TRUST, unit(sums), least
    )
    return model, graph
