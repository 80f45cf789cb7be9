"""An example with prompt tokens, which have an optimiser of their own."""

from torch import Tensor

from gcdbench.plugin import (
    Batch,
    Group,
    Stage,
    TrainedMethod,
    TrainingSettings,
    Tuning,
    adamw,
    losses,
    mlp,
    unit,
)


class PromptedSettings(TrainingSettings):
    prompts: int = 5
    prompt_lr: float = 0.01


class Prompted(TrainedMethod):
    """GCD's losses, with learnt tokens in the last two blocks."""

    name = "prompted"
    replayable = True
    settings: PromptedSettings

    def tuning(self) -> Tuning:
        return Tuning(blocks=1, prompts=self.settings.prompts, prompt_blocks=[-2, -1])

    def stages(self) -> list[Stage]:
        prompts = Group("encoder.prompts", self.settings.prompt_lr, adamw(weight_decay=0))
        return [self.stage(groups=[prompts])]

    def build(self) -> None:
        self.head = mlp(self.encoder.width)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return losses.gcd_terms(unit(self.head(self.encoder(batch.views))), batch.labels)
