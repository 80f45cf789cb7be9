"""The clustering behind graph-gcd and graph-tune. Its soft labels, `shares`, are [N, K]."""

from functools import cached_property

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from gcdbench.plugin import (
    Assignment,
    LeaveOneOutRidge,
    NeighbourGraph,
    Settings,
    Task,
    inner,
    kmeans,
    principal_whitening,
    semi_supervised_kmeans,
    tally_votes,
    unit,
    within_class_whitening,
)
from gcdbench_methods._graph_class_count import estimate_class_count
from gcdbench_methods._size_prior import SizePrior, Sizes

COMPONENTS = 256  # For the graph and the prototypes. The head reads all.
LABEL_WEIGHT = 3.0  # In a prototype, against 1 for an unlabelled image.
WITHIN_SHRINKAGE = 0.3
HEAD_PENALTY = 0.5
PROTOTYPE_WEIGHT = 0.3  # In the last scores, against 1 for the linear head.
LABEL_REACH = 8  # Steps over the graph.
ROUNDS_OF_A_START = 6
NOTES = ("estimated size prior", "developed on CIFAR-100 and CUB-50 classes")


class GraphSettings(Settings):
    neighbours: PositiveInt = 10
    feature_steps: NonNegativeInt = 3
    score_steps: NonNegativeInt = 2
    starts: PositiveInt = 24
    rounds: PositiveInt = 8
    head_rounds: NonNegativeInt = 8
    head_label_weight: PositiveFloat = 2.0
    temperature: PositiveFloat = 0.05
    rare_boost: NonNegativeFloat = 1.0  # At 1, a cluster's size does not count in its favour.
    # Whether labels were drawn at random. Only then do their counts tell the sizes of classes.
    random_labels: bool = True


class GraphClustering:
    """The whitened features and their graph, which every start and round then shares."""

    def __init__(
        self,
        features: Tensor,
        task: Task,
        settings: GraphSettings,
        k: int | None = None,
        sizes: Sizes | None = None,
    ) -> None:
        self.features, self.task, self.settings = features, task, settings
        centred = features - features.mean(0)
        self.whole = inner(centred, principal_whitening(centred, centred.shape[1]).T)
        self.leading = unit(self.whole[:, -COMPONENTS:])
        self.k = k or task.num_classes or self.estimated_k()
        self.by_labels = unit(
            inner(self.leading, within_class_whitening(self.leading, task.labels).T)
        )
        self.graph = self.graph_of(self.by_labels, self.k)
        sizes = sizes or ("like the labels" if settings.random_labels else "unknown")
        self.prior = SizePrior(task, self.k, sizes)

    def graph_of(self, points: Tensor, classes: int) -> NeighbourGraph:
        """With few images a class, fewer neighbours, so that most stay within it."""
        most = max(1, len(points) // (2 * classes))
        return NeighbourGraph(points, min(self.settings.neighbours, most))

    def estimated_k(self) -> int:
        """It reads how labelled images fall, so it precedes any use of their labels."""
        s, task = self.settings, self.task
        graph = self.graph_of(self.leading, 2 * task.num_known)
        smoothed = unit(graph.smooth(self.leading, s.feature_steps))
        return estimate_class_count(smoothed, task.labels, task.fewest_classes, s.max_k)

    def voted(self) -> Tensor:
        """One start often misses a class and splits another, but each misses its own."""
        count, runs = self.settings.starts, []
        for start in range(count):
            shares = self.started(self.task.seed * count + start)
            self.fit_prototypes(shares, ROUNDS_OF_A_START, rewhiten=False)
            runs.append(shares.argmax(1))
        return tally_votes(runs, self.k, self.task.num_known)[0]

    def started(self, seed: int, attempts: int = 1) -> Tensor:
        """Semi-supervised k-means on L and the images furthest from any label. On all images, it
        would spend new clusters on splitting broad known classes."""
        task, points, first = self.task, self.smoothed, self.task.first_open_class
        if first:  # No known class has an image in U.
            found = kmeans(points[~task.labelled_mask], self.k - first, seed, attempts)
        else:
            rows = self.labelled_and_far
            found = semi_supervised_kmeans(
                points[rows], task.labels[rows], self.k, seed, attempts, 20
            )
        nearest = first + torch.cdist(points, found.centres).argmin(1)
        return F.one_hot(task.labels.where(task.labelled_mask, nearest), self.k).float()

    @cached_property
    def smoothed(self) -> Tensor:
        return unit(self.graph.smooth(self.by_labels, self.settings.feature_steps))

    @cached_property
    def labelled_and_far(self) -> Tensor:
        task, labelled = self.task, self.task.labelled_mask
        nearness = self.graph.smooth(labelled.float()[:, None], LABEL_REACH)[:, 0]
        count = int(labelled.sum()) + len(task) * (self.k - task.num_known) // self.k
        return nearness.masked_fill(labelled, -1).argsort(stable=True)[:count]

    def fit_prototypes(
        self, shares: Tensor, rounds: int, rewhiten: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Improve `shares` in place. Return the last logits of U, and the points that gave them."""
        s, labelled, offsets = self.settings, self.task.labelled_mask, shares.new_zeros(self.k)
        weights, points = torch.where(labelled, LABEL_WEIGHT, 1.0)[:, None], self.by_labels
        for _ in range(rounds):
            if rewhiten:
                scaling = within_class_whitening(self.leading, shares.argmax(1), WITHIN_SHRINKAGE)
                points = unit(inner(self.leading, scaling.T))
            scores = inner(points, unit(inner((shares * weights).T, points.T)))
            logits = self.graph.smooth(scores, s.score_steps)[~labelled] / s.temperature
            logits[:, : self.task.first_open_class] = -torch.inf
            shares[~labelled], offsets = self.prior.balance(logits, offsets)
        return logits, points

    def refined(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Smoothing finds the classes but blurs their borders, which a linear head then redraws."""
        s, labelled, shares = self.settings, self.task.labelled_mask, shares.clone()
        (logits, points), offsets = self.fit_prototypes(shares, s.rounds), shares.new_zeros(self.k)
        for _ in range(s.head_rounds):
            scores = self.head.predict(shares)[~labelled] / s.temperature
            shares[~labelled], offsets = self.prior.balance(
                scores + PROTOTYPE_WEIGHT * logits, offsets
            )
        return shares, points

    @cached_property
    def head(self) -> LeaveOneOutRidge:
        weights = torch.where(self.task.labelled_mask, self.settings.head_label_weight, 1.0)
        return LeaveOneOutRidge(unit(self.whole), HEAD_PENALTY, weights / weights.mean())

    def assignment(self, start: Tensor) -> Assignment:
        shares, points = self.refined(start)
        return Assignment(self.clusters(shares), points, self.k)

    def clusters(self, shares: Tensor) -> Tensor:
        """A cluster can drift away from a few labels, so each known class takes the cluster that
        surrounds its labelled images. That renames the groups of U, and changes none."""
        task, labelled = self.task, self.task.labelled_mask
        best = (shares / shares.sum(0).clamp_min(1) ** self.settings.rare_boost).argmax(1)
        if task.first_open_class:
            return best
        votes = 1e-4 * torch.eye(self.k, device=task.device)  # A tie keeps its name.
        votes += shares[self.graph.neighbours[labelled]].mean(1).T @ shares[labelled]
        names = task.tensor(linear_sum_assignment(votes.cpu().numpy(), maximize=True)[1])
        return task.labels.where(labelled, names[best])
