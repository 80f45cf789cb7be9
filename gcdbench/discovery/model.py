"""The saved model: a linear map and one prototype for each group, in a safetensors file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from gcdbench.errors import GcdbenchError
from gcdbench.parts.heads import unit

FILE_NAME = "model.safetensors"
NONE = -1  # The group of a photo that is like no group.
MARGIN_WEIGHT = 6.0  # In the log odds that a photo is in the right group.
TEMPERATURE = 0.05  # Of format 1, whose confidence is a softmax.


class About(BaseModel):
    format: Literal[1, 2] = 2
    backbone: str
    weights_sha256: str
    resolution: int
    groups: list[str]
    known: int  # The first groups have the user's names.


@dataclass(frozen=True)
class Placement:
    """One value of each for every photo."""

    groups: Tensor
    confidence: Tensor
    labelled: Tensor

    def of(self, rows: Tensor) -> "Placement":
        return Placement(self.groups[rows], self.confidence[rows], self.labelled[rows])


@dataclass(frozen=True)
class Model:
    about: About
    mean: Tensor  # [D]
    projection: Tensor  # [D, d]
    prototypes: Tensor  # [groups, d]
    # The photos that it was fitted on, so that one seen again gets the same answer.
    seen_keys: Tensor
    seen_groups: Tensor
    seen_labelled: Tensor
    # Format 1 lacks the rest.
    seen_confidence: Tensor | None = None
    trust: Tensor | None = None  # [groups]: the log odds that a photo with no margin is right.
    # A photo whose cosine with every centre is below the least is like no group.
    centres: Tensor | None = None  # [groups, D]
    least_likeness: Tensor | None = None

    def place(self, features: Tensor, keys: Tensor) -> Placement:
        row_of = {key: row for row, key in enumerate(self.seen_keys.tolist())}
        rows = torch.tensor([row_of.get(key, -1) for key in keys.tolist()])
        is_seen, similarities = rows >= 0, self.similarities(features)
        groups = self.seen_groups[rows].where(is_seen, similarities.argmax(1))
        labelled = self.seen_labelled[rows] & is_seen
        confidence = self.confidence(similarities, groups).masked_fill(labelled, 1)
        if self.seen_confidence is not None:
            is_strange = self.is_strange(features) & ~is_seen
            confidence = self.seen_confidence[rows].where(is_seen, confidence)
            groups = groups.masked_fill(is_strange, NONE)
        return Placement(groups, confidence, labelled)

    def similarities(self, features: Tensor) -> Tensor:
        return unit((features - self.mean) @ self.projection) @ self.prototypes.T

    def confidence(self, similarities: Tensor, groups: Tensor) -> Tensor:
        if self.trust is None:
            return (similarities / TEMPERATURE).softmax(1).gather(1, groups[:, None])[:, 0]
        own = similarities.gather(1, groups[:, None])[:, 0]
        margin = own - similarities.scatter(1, groups[:, None], 0).amax(1)
        return (MARGIN_WEIGHT * margin + self.trust[groups]).sigmoid()

    def is_strange(self, features: Tensor) -> Tensor:
        """Read before the projection, which drops the very directions of a kind never seen."""
        assert self.centres is not None and self.least_likeness is not None
        return (unit(features - self.mean) @ self.centres.T).amax(1) < self.least_likeness

    def to_bytes(self) -> bytes:
        tensors = {k: v.contiguous() for k, v in vars(self).items() if isinstance(v, Tensor)}
        return save(tensors, {"gcdbench": self.about.model_dump_json()})

    @classmethod
    def load(cls, folder: Path) -> "Model":
        path = folder / FILE_NAME
        if not path.is_file():
            raise GcdbenchError(
                f"There is no {FILE_NAME} in {folder}. Give the --out folder of `discover`."
            )
        try:
            content = path.read_bytes()  # `safe_open` takes only paths that are UTF-8.
            tensors = load(content)
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            return cls(About.model_validate_json(header["__metadata__"]["gcdbench"]), **tensors)
        except (SafetensorError, ValidationError, KeyError, TypeError) as error:
            newer = isinstance(error, ValidationError) and error.errors()[0]["loc"] == ("format",)
            fault = (
                "is from a newer gcdbench. Upgrade to read it"
                if newer
                else "is damaged, or not a gcdbench model"
            )
            raise GcdbenchError(f"{path} {fault}.") from error
