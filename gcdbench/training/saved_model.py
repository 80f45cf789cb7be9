"""What a run trained, as one safetensors file with a checksum. It holds no pickle and no image."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gcdbench.errors import GcdbenchError
from gcdbench.parts.centres import Centres
from gcdbench.storage.files import atomic_write

FILE_NAME = "model.safetensors"
FORMAT = 1
_ABOUT, _CHECKSUM, _STATE = "gcdbench run", "crc32", "method."


class About(BaseModel):
    format: Literal[1] = 1
    run: str  # Its id.
    method: str
    code: str
    known_names: list[str]
    only_new: bool
    k: int
    features_from: str | None = None  # The result file of the run whose features it clustered.


@dataclass(frozen=True)
class SavedModel:
    about: About
    state: dict[str, Tensor]  # The method's own.
    labels: Tensor  # [N], -1 where hidden, in the task's order.
    centres: Centres
    numbers: Tensor  # What the run's predictions call each of `centres.clusters`.

    def save(self, folder: Path) -> None:
        tensors = {_STATE + name: value for name, value in self.state.items()}
        tensors |= {"labels": self.labels, "numbers": self.numbers, **self.centres._asdict()}
        about = self.about.model_dump_json()
        with atomic_write(folder / FILE_NAME) as file:
            file.write(save(tensors, {_ABOUT: about, _CHECKSUM: _checksum(about, tensors)}))

    @classmethod
    def load(cls, folder: Path, run_id: str) -> "SavedModel":
        if not (path := folder / FILE_NAME).is_file():
            raise GcdbenchError(
                f"There is no model {path}. It is not made with --no-save or by gcdbench 0.1, and "
                "git leaves it behind. Copy it here, or move the result away and run it again."
            )
        try:
            with safe_open(path, "pt") as file:
                stated, names = file.metadata(), file.keys()
                if json.loads(stated[_ABOUT])["format"] > FORMAT:
                    raise GcdbenchError(f"{path} is from a newer gcdbench. Upgrade to read it.")
                tensors = {name: file.get_tensor(name) for name in names}
            if stated[_CHECKSUM] != _checksum(stated[_ABOUT], tensors):
                raise ValueError
            about = About.model_validate_json(stated[_ABOUT])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise GcdbenchError(
                f"{path} is damaged, or not a gcdbench model. Restore it, or move the result away "
                "and run it again."
            ) from error
        if about.run != run_id:
            raise GcdbenchError(f"{path} is the model of another run, {about.method}-{about.run}.")
        state = {n.removeprefix(_STATE): t for n, t in tensors.items() if n.startswith(_STATE)}
        centres = Centres(tensors["clusters"], tensors["means"])
        return cls(about, state, tensors["labels"], centres, tensors["numbers"])


def state_on_host(method: torch.nn.Module) -> dict[str, Tensor]:
    """Copies, since the file format takes no tensors that share their memory."""
    state = method.state_dict()
    if odd := [name for name, value in state.items() if not isinstance(value, Tensor)]:
        raise GcdbenchError(f"{odd[0]} is not a tensor.")
    return {name: value.to("cpu", copy=True).contiguous() for name, value in state.items()}


def _checksum(about: str, tensors: dict[str, Tensor]) -> str:
    total = zlib.crc32(about.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
