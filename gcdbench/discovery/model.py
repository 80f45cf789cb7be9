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
from torch.nn import functional as F

from gcdbench.errors import GcdbenchError
from gcdbench.parts.heads import unit
from gcdbench.parts.whitening import principal_whitening, within_class_whitening

FILE_NAME = "model.safetensors"
TEMPERATURE = 0.05


class About(BaseModel):
    format: Literal[1] = 1
    backbone: str
    weights_sha256: str
    resolution: int
    groups: list[str]
    known: int  # The first groups have the user's names.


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

    @classmethod
    def fit(
        cls, about: About, features: Tensor, groups: Tensor, keys: Tensor, labelled: Tensor
    ) -> "Model":
        mean = features.mean(0)
        projection = principal_whitening(features - mean)
        projection = projection @ within_class_whitening(
            unit((features - mean) @ projection), groups
        )
        prototypes = unit(F.one_hot(groups).T.float() @ unit((features - mean) @ projection))
        return cls(about, mean, projection, prototypes, keys, groups, labelled)

    def place(self, features: Tensor, keys: Tensor) -> "Placement":
        similarities = unit((features - self.mean) @ self.projection) @ self.prototypes.T
        groups, labelled = similarities.argmax(1), torch.zeros(len(keys), dtype=torch.bool)
        row_of = {key: row for row, key in enumerate(self.seen_keys.tolist())}
        rows = torch.tensor([row_of.get(key, -1) for key in keys.tolist()])
        groups[rows >= 0], labelled[rows >= 0] = (
            self.seen_groups[rows[rows >= 0]],
            self.seen_labelled[rows[rows >= 0]],
        )
        confidence = (similarities / TEMPERATURE).softmax(1).gather(1, groups[:, None])[:, 0]
        typicality = similarities.gather(1, groups[:, None])[:, 0]
        return Placement(groups, confidence.masked_fill(labelled, 1), typicality, labelled)

    def to_bytes(self) -> bytes:
        tensors = {
            name: value.contiguous() for name, value in vars(self).items() if name != "about"
        }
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


@dataclass(frozen=True)
class Placement:
    """One value of each for every photo."""

    groups: Tensor
    confidence: Tensor
    typicality: Tensor  # The cosine with the group's prototype.
    labelled: Tensor
