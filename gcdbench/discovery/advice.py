"""Which scenes to label next."""

import torch
from torch import Tensor

from gcdbench.parts.graph import NeighbourGraph

SUGGESTIONS, REACH = 50, 2  # The reach is in steps over the graph.


def most_helpful(graph: NeighbourGraph, confidence: Tensor, is_labelled: Tensor) -> Tensor:
    """Each in turn is the scene amid the most doubt that no label is near yet."""
    doubt, chosen = 1 - confidence, []
    taken = is_labelled.clone()
    for _ in range(min(SUGGESTIONS, int((~is_labelled).sum()))):
        # A label would reach the scenes that have it for a neighbour.
        pulls = (graph.weights * doubt[:, None]).flatten()
        gain = doubt.index_add(0, graph.neighbours.flatten(), pulls)
        best = int(gain.masked_fill(taken, -1).argmax())
        chosen.append(best)
        taken[best] = True
        nearness = graph.smooth((torch.arange(len(doubt)) == best).float()[:, None], REACH)[:, 0]
        doubt *= 1 - nearness / nearness.max()
    return torch.tensor(chosen, dtype=torch.long)
