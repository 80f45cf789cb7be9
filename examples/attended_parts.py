"""An example that reads patch tokens and attention."""

from torch import Tensor

from gcdbench.plugin import Batch, TrainedMethod, TrainingSettings, Tuning, losses, mlp, unit


class AttendedPartsSettings(TrainingSettings):
    part_weight: float = 0.5


class AttendedParts(TrainedMethod):
    """GCD's losses, on CLS and on the patches that CLS attends to."""

    name = "attended-parts"
    replayable = True
    settings: AttendedPartsSettings

    def tuning(self) -> Tuning:
        return Tuning(blocks=1, tokens=[-1], attention=[-1])

    def build(self) -> None:
        self.head, self.part_head = mlp(self.encoder.width), mlp(self.encoder.block_width)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        seen = self.encoder.read(batch.views)
        patches = self.encoder.norm(seen.patches[-1])  # [2B, patches, width]
        weights = seen.attention[-1][:, :, 0, -patches.shape[1] :].mean(1)  # From CLS.
        self.log("attention on patches", weights.sum(1))
        parts = (weights[..., None] * patches).sum(1) / weights.sum(1, keepdim=True)
        on_parts = losses.gcd_loss(unit(self.part_head(parts)), batch.labels)
        return {
            "whole": losses.gcd_loss(unit(self.head(seen.features)), batch.labels),
            "parts": self.settings.part_weight * on_parts,
        }
