"""Grouping scenes by the vote of several runs of `graph-gcd`."""

from dataclasses import replace

import torch
from torch import Tensor

from gcdbench.authoring.context import Context
from gcdbench.authoring.task import Task
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.inputs import Inputs
from gcdbench.discovery.census import Census, graph_of, take_census
from gcdbench.parts.consensus import tally_votes
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.console import progress
from gcdbench_methods._graph_clustering import GraphClustering, GraphSettings
from gcdbench_methods._size_prior import Sizes

RUNS, STARTS = 5, 3
# Each run goes the whole way alone, so that the vote shows where they disagree.
SETTINGS = GraphSettings(rounds=25, head_label_weight=1, rare_boost=0)
FEWEST_IN_A_PART, PART_SHARE = 4, 0.3  # Of labels, and against the class's largest part.
TOUCHING = 0.03  # The share of a cluster's neighbours that lie in another.
VOTES_FOR_A_NAME = 0.7  # With fewer, a scene goes to a new group that some run gave it.


def group(features: Tensor, labels: Tensor, k: int | None, seed: int) -> Tensor:
    """Each scene's group. Known classes keep their numbers, and new groups follow by size."""
    if (labels >= 0).all():
        return labels
    census = take_census(features, labels, k)
    parts, owners = _in_parts(features, labels, census, seed)
    classes = int(labels.max()) + 1
    count = k + len(owners) - classes if k else max(census.groups, len(owners))
    groups = _voted(features, parts, replace(census, groups=count), seed)
    return torch.cat([owners, classes + torch.arange(count - len(owners))])[groups]


def _in_parts(features: Tensor, labels: Tensor, census: Census, seed: int) -> tuple[Tensor, Tensor]:
    """Labels in which a class of several looks, as a merge makes, is several classes; and the class
    that each of those is a part of. Left whole, it would be held to the size of one."""
    parts, owners = labels.clone(), list(range(int(labels.max()) + 1))
    if labels[labels >= 0].bincount().max() < 2 * FEWEST_IN_A_PART:
        return parts, torch.tensor(owners)
    one_each = torch.full_like(labels, -1)
    for label in owners:
        one_each[(labels == label).nonzero()[0]] = label
    clusters = _run(_clustering(features, one_each, census), seed)
    around = clusters[graph_of(features).neighbours]
    for label in list(owners):
        counts, order = clusters[labels == label].bincount().sort(descending=True, stable=True)
        for cluster in order[counts >= max(FEWEST_IN_A_PART, PART_SHARE * int(counts[0]))][1:]:
            # Clusters that touch are rather look-alikes, which that run has mixed up.
            if (around[clusters == cluster] == order[0]).float().mean() < TOUCHING:
                parts[(labels == label) & (clusters == cluster)] = len(owners)
                owners.append(label)
    return parts, torch.tensor(owners)


def _voted(features: Tensor, labels: Tensor, census: Census, seed: int) -> Tensor:
    known, runs, clustering = int(labels.max()) + 1, [], _clustering(features, labels, census)
    with progress("Grouping", RUNS) as advance:
        for number in range(RUNS):
            runs.append(_run(clustering, (seed * RUNS + number) % 2**32))
            advance(1)
    votes, groups = tally_votes(runs, census.groups, known)
    if census.groups > known:
        support, rival = votes[:, known:].max(1)
        is_shaky = (groups < known) & (votes.amax(1) < VOTES_FOR_A_NAME) & (support > 0)
        groups = groups.where(~is_shaky, known + rival)
    return _largest_new_first(groups, known)


def _clustering(features: Tensor, labels: Tensor, census: Census) -> GraphClustering:
    inputs = Inputs(features.numpy(), choose_compute("cpu"))
    context = Context(inputs, BACKBONES[TINY], 0, labels.numpy())  # Vectors need no backbone.
    task = Task(int(labels.max()) + 1, census.groups, False, 0, context)
    # People choose what to label, so their counts say nothing of how large classes are.
    sizes: Sizes = "even" if census.is_even else "unknown"
    return GraphClustering(task.features(), task, SETTINGS, sizes=sizes)


def _run(clustering: GraphClustering, seed: int) -> Tensor:
    return clustering.assignment(clustering.started(seed, STARTS)).clusters


def _largest_new_first(groups: Tensor, known: int) -> Tensor:
    """Renumber the new groups by falling size, which also closes any gaps."""
    order = groups.bincount()[known:].argsort(descending=True, stable=True)
    return torch.cat([torch.arange(known), known + order.argsort()])[groups]
