"""Clustering of frozen features: the floor that a trained method has to beat."""

from pydantic import PositiveInt

from gcdbench.plugin import Assignment, Method, Settings


class KMeans(Method):
    """Plain k-means on the frozen features of the unlabelled images."""

    name = "kmeans"

    def assign(self) -> Assignment:
        return self.cluster(self.embed(), anchored=False)


class SsKMeansSettings(Settings):
    starts: PositiveInt = 100


class SsKMeans(Method):
    """Semi-supervised k-means on frozen features (Vaze et al., 2022)."""

    name = "ss-kmeans"
    settings: SsKMeansSettings

    def assign(self) -> Assignment:
        return self.cluster(self.embed(), starts=self.settings.starts)
