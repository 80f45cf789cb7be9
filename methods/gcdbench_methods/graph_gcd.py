"""Our own method. It whitens frozen features, smooths them over their neighbour graph, and refines
the clusters under a prior on class sizes that is estimated from the labels. It needs no SGD."""

from gcdbench.plugin import Assignment, Method
from gcdbench_methods._graph_clustering import NOTES, GraphClustering, GraphSettings


class GraphGcd(Method):
    """Whitening and graph smoothing of frozen features (ours)."""

    name = "graph-gcd"
    version = 2
    settings: GraphSettings

    def notes(self) -> list[str]:
        return list(NOTES)

    def assign(self) -> Assignment:
        clustering = GraphClustering(self.embed(), self.task, self.settings)
        return clustering.assignment(clustering.voted())
