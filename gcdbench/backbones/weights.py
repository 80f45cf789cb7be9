"""Finding, downloading and fingerprinting a backbone's weight file."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from gcdbench.backbones.catalogue import Backbone
from gcdbench.data.image_files import file_stamp
from gcdbench.errors import GcdbenchError
from gcdbench.storage.row_cache import RowCache

LONGEST_WAIT = 2_000_000  # Seconds. The hub's client crashes on more than `epoll` can count.


def hub_file(backbone: Backbone) -> tuple[str, str]:
    """The Hugging Face repository and file that timm names, in its safetensors form."""
    if backbone.hub:
        return backbone.hub, "open_clip_" * bool(backbone.text_model) + "model.safetensors"
    config = timm.get_pretrained_cfg(backbone.timm_name)
    if config is None or not config.hf_hub_id:
        raise GcdbenchError(f"timm has no hub weights for '{backbone.name}'. Choose another.")
    is_first_clip = "quickgelu" in backbone.timm_name  # These have no file under timm's own keys.
    from_open_clip = is_first_clip or "open_clip" in (config.hf_hub_filename or "")
    filename = "open_clip_model.safetensors" if from_open_clip else "model.safetensors"
    return config.hf_hub_id, filename


def needs_download(backbone: Backbone) -> bool:
    if backbone.file or not backbone.pretrained:
        return False
    return not isinstance(try_to_load_from_cache(*hub_file(backbone)), str)


def weights_path(backbone: Backbone) -> Path:
    return backbone.file or fetch_from_hub(*hub_file(backbone), f"the {backbone.name} weights")


def fetch_from_hub(repository: str, filename: str, what: str) -> Path:
    """The network is touched only when the file is not here yet."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    try:
        offline = isinstance(try_to_load_from_cache(repository, filename), str)
        return Path(hf_hub_download(repository, filename, local_files_only=offline))
    except Exception as error:  # The hub client raises its own and its HTTP library's errors.
        raise GcdbenchError(
            f"Could not download {what} from "
            f"https://huggingface.co/{repository} ({type(error).__name__}). Check the connection, "
            f"or run `hf download {repository} {filename}` on another machine and point HF_HOME "
            "at a copy of its cache."
        ) from error


def weights_digest(backbone: Backbone) -> str:
    """The SHA-256 of the weight file, as the hub shows it."""
    if not backbone.pretrained:
        return "random"
    path = weights_path(backbone)
    return _file_digest(path, file_stamp(path))


@cache
def _file_digest(path: Path, stamp: int) -> str:
    def digest(_: object) -> np.typing.NDArray[np.uint8]:
        with path.open("rb") as file:
            return np.frombuffer(hashlib.file_digest(file, "sha256").digest(), np.uint8)[None]

    keys = np.array([stamp], np.uint64)
    digests = RowCache("digests", "weights", (32,), np.uint8)
    return digests.fetch(keys, digest, piece_rows=1, description="Weights").tobytes().hex()
