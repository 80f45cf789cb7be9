from torch import nn

from gcdbench.plugin import TrainedMethod, losses, unit


class Stored(TrainedMethod):
    """Its model is small enough to keep."""

    name = "stored"

    def build(self):
        self.head = nn.Linear(self.encoder.width, 8)

    def loss(self, batch):
        return losses.gcd_terms(unit(self.head(self.encoder(batch.views))), batch.labels)
