"""Our own method. It whitens frozen features, smooths them over their neighbour graph, and refines
the clusters under a prior on class sizes that is estimated from the labels. It needs no SGD."""

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from gcdbench.plugin import (
    Assignment,
    LeaveOneOutRidge,
    Method,
    NeighbourGraph,
    Settings,
    inner,
    principal_whitening,
    semi_supervised_kmeans,
    unit,
    within_class_whitening,
)
from gcdbench_methods._graph_class_count import estimate_class_count

LABEL_WEIGHT = 3.0  # In a prototype, against 1 for an unlabelled image.
WITHIN_SHRINKAGE = 0.3
HEAD_PENALTY = 0.5
PROTOTYPE_WEIGHT = 0.3  # In the last scores, against 1 for the linear head.
SIZE_SLACK = 5.0  # How fast the size prior gives way as it grows uncertain.
UNKNOWN_SIZE_VARIANCE = 0.2
BALANCING_STEPS = 8
LABEL_REACH = 8  # Steps over the graph.


class GraphGcdSettings(Settings):
    neighbours: PositiveInt = 10
    feature_steps: NonNegativeInt = 3
    score_steps: NonNegativeInt = 2
    starts: PositiveInt = 10
    rounds: PositiveInt = 25
    head_rounds: NonNegativeInt = 8
    temperature: PositiveFloat = 0.05
    # Whether labels were drawn at random. Only then do their counts tell the sizes of classes.
    random_labels: bool = True


class GraphGcd(Method):
    """Whitening and graph smoothing of frozen features (ours)."""

    name = "graph-gcd"
    settings: GraphGcdSettings

    def notes(self) -> list[str]:
        return ["estimated size prior", "developed on CIFAR-100 and CUB-50 classes"]

    def assign(self) -> Assignment:
        s, task, features = self.settings, self.task, self.embed()
        centred = features - features.mean(0)
        x = unit(inner(centred, principal_whitening(centred).T))
        # The estimate reads how labelled images fall, so it precedes any use of their labels.
        k = task.num_classes or estimate_class_count(
            unit(self.graph(x, 2 * task.num_known).smooth(x, s.feature_steps)),
            task.labels,
            task.fewest_classes,
            s.max_k,
        )
        z = unit(inner(x, within_class_whitening(x, task.labels).T))
        graph = self.graph(z, k)
        clusters = self.first_clusters(unit(graph.smooth(z, s.feature_steps)), graph, k)

        labelled = task.labelled_mask
        shares, offsets = F.one_hot(clusters, k).float(), x.new_zeros(k)
        for _ in range(s.rounds):
            z = unit(inner(x, within_class_whitening(x, shares.argmax(1), WITHIN_SHRINKAGE).T))
            prototypes = unit(
                inner((shares * torch.where(labelled, LABEL_WEIGHT, 1.0)[:, None]).T, z.T)
            )
            logits = graph.smooth(inner(z, prototypes), s.score_steps)[~labelled] / s.temperature
            logits[:, : task.first_open_class] = -torch.inf
            shares[~labelled], offsets = self.balance(logits, offsets)

        # Smoothing finds the classes but blurs their borders, which a linear head then redraws.
        whole = unit(inner(centred, principal_whitening(centred, centred.shape[1]).T))
        head, offsets = LeaveOneOutRidge(whole, HEAD_PENALTY), torch.zeros_like(offsets)
        for _ in range(s.head_rounds):
            scores = head.predict(shares)[~labelled] / s.temperature + PROTOTYPE_WEIGHT * logits
            shares[~labelled], offsets = self.balance(scores, offsets)
        return Assignment(self.named(shares, graph), z, k)

    def named(self, shares: Tensor, graph: NeighbourGraph) -> Tensor:
        """A cluster can drift away from a few labels, so each known class takes the cluster that
        surrounds its labelled images. This renames the groups of U, and changes none."""
        task, labelled, clusters = self.task, self.task.labelled_mask, shares.argmax(1)
        if task.first_open_class:  # No known class has an image in U.
            return clusters
        votes = 1e-4 * torch.eye(shares.shape[1], device=task.device)  # A tie keeps its name.
        votes += shares[graph.neighbours[labelled]].mean(1).T @ shares[labelled]
        names = task.tensor(linear_sum_assignment(votes.cpu().numpy(), maximize=True)[1])
        return task.labels.where(labelled, names[clusters])

    def graph(self, features: Tensor, classes: int) -> NeighbourGraph:
        """With few images a class, fewer neighbours, so that most stay within it."""
        return NeighbourGraph(
            features, max(1, min(self.settings.neighbours, len(features) // (2 * classes)))
        )

    def first_clusters(self, features: Tensor, graph: NeighbourGraph, k: int) -> Tensor:
        """Semi-supervised k-means on L and the images furthest from any label. On all images, it
        would spend new clusters on splitting broad known classes."""
        task, labelled = self.task, self.task.labelled_mask
        if task.first_open_class:  # No known class has an image in U.
            return self.cluster(features, k=k).clusters
        nearness = graph.smooth(labelled.float()[:, None], LABEL_REACH)[:, 0]
        count = int(labelled.sum()) + len(task) * (k - task.num_known) // k
        kept = nearness.masked_fill(labelled, -1).argsort(stable=True)[:count]
        found = semi_supervised_kmeans(
            features[kept], task.labels[kept], k, task.seed, self.settings.starts, 20
        )
        return task.labels.where(labelled, torch.cdist(features, found.centres).argmin(1))

    def balance(self, logits: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Soft labels for U, with each cluster drawn towards its expected size as far as that is
        certain (unbalanced Sinkhorn). `offsets` carries the log scalings between rounds."""
        wanted, variance = self.expected_sizes(logits.shape[1])
        odds, firmness = logits.softmax(1), 1 / (1 + SIZE_SLACK * variance)
        for _ in range(BALANCING_STEPS):
            sizes = (1 / (odds @ offsets.exp()).clamp_min(1e-30)) @ odds
            offsets = (firmness * (wanted.log() - sizes.clamp_min(1e-30).log())).clamp(-30, 30)
        return (logits + offsets).softmax(1), offsets

    def expected_sizes(self, k: int) -> tuple[Tensor, Tensor]:
        """How many images of U each cluster should hold, and the relative variance of that.

        Class sizes are taken to be gamma-distributed, and label counts Poisson around them. Counts
        that vary more than chance explains then reveal a long tail, and loosen the prior.
        """
        task = self.task
        counts = task.labels[task.labelled_mask].bincount(minlength=k).float()
        seen, mean = counts > 0, counts[counts > 0].mean()
        if self.settings.random_labels and seen.sum() > 1:
            spread = ((counts[seen].var() - mean) / mean**2).clamp_min(0)
            relative = torch.where(seen, (1 + spread * counts) / (1 + spread * mean), 1.0)
            variance = spread / (1 + spread * counts)
        else:
            relative, variance = (
                torch.ones_like(counts),
                torch.full_like(counts, UNKNOWN_SIZE_VARIANCE),
            )
        wanted = (relative / relative.sum() * len(task) - counts).clamp_min(1)
        wanted[: task.first_open_class] = 1e-30
        return wanted / wanted.sum() * (~task.labelled_mask).sum(), variance
