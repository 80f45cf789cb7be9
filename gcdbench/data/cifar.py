"""CIFAR-10 and CIFAR-100, from the official Python archive or from Hugging Face parquet files."""

import hashlib
import io
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcdbench.data.dataset import ArrayImages, Contents, Images, SomeImages
from gcdbench.data.folders import absent, first_fit, locate, matches
from gcdbench.errors import GcdbenchError
from gcdbench.storage.files import content_key
from gcdbench.storage.row_cache import Positions, RowCache
from gcdbench_splits import cifar100_development_part

# The official files are pickles, which can run code. Only these exact bytes are ever unpickled.
OFFICIAL_MD5 = {
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
    "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
    "train": "16019d7e3df5f24257cddd939b257f8d",
    "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
    "meta": "7973b15100ade9c7d40fb424638fde48",
}
PARQUET, TEST_PARQUET = "train*.parquet", "test*.parquet"


def read_cifar10(root: Path, held_out: bool) -> Contents:
    if first := locate(root, "data_batch_1"):
        batches = [first.with_name(f"data_batch_{number}") for number in range(1, 6)]
        batches = [first.with_name("test_batch")] if held_out else batches
        return _read_pickles(batches, "labels", first.with_name("batches.meta"), "label_names")
    return _read_parquet(_parquet_folder(root, "label", "data_batch_1"), "label", held_out)


def read_cifar100(root: Path, held_out: bool) -> Contents:
    for meta in matches(root, "meta"):  # Other data sets have folders of these names.
        if meta.is_file() and (train := meta.with_name("train")).is_file():
            return _read_pickles(
                [meta.with_name("test") if held_out else train],
                "fine_labels",
                meta,
                "fine_label_names",
            )
    folder = _parquet_folder(root, "fine_label", "cifar-100-python/train")
    return _read_parquet(folder, "fine_label", held_out)


def read_cifar100_development_part(root: Path, held_out: bool) -> Contents:
    labels, names, images = read_cifar100(root, held_out)
    indices = np.array(cifar100_development_part())
    indices = indices[indices < len(labels)]
    return labels[indices], names, SomeImages(images, indices)


def _read_pickles(paths: list[Path], label_key: str, meta: Path, names_key: str) -> Contents:
    batches = [_unpickle_official(path) for path in paths]
    planes = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch[label_key] for batch in batches]).astype(np.int64)
    pixels = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
    return labels, _unpickle_official(meta)[names_key], ArrayImages(pixels)


def _unpickle_official(path: Path) -> Any:
    content = path.read_bytes()
    if hashlib.md5(content).hexdigest() != OFFICIAL_MD5[path.name]:
        raise GcdbenchError(
            f"{path} does not have the official file's checksum, so it is not unpickled. "
            "Leave out --data to download the official archive."
        )
    return pickle.loads(content, encoding="latin1")


def _parquet_folder(root: Path, label_column: str, alternative: str) -> Path:
    """Every Hugging Face data set names its files alike, so the columns tell them apart."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def has_columns(path: Path) -> bool:
        with suppress(pa.ArrowException, OSError), path.open("rb") as file:
            return {"img", label_column} <= set(pq.read_schema(file).names)
        return False

    if found := first_fit(matches(root, PARQUET), has_columns):
        return found.parent
    raise absent(root, PARQUET, alternative)


def _read_parquet(folder: Path, label_column: str, held_out: bool) -> Contents:
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels, encoded = [], []
    for path in sorted(folder.glob(TEST_PARQUET if held_out else PARQUET)):
        try:
            with path.open("rb") as file:  # Arrow opens only names that are UTF-8.
                table = pq.ParquetFile(file).read(columns=["img", label_column])
            labels.append(table[label_column].to_numpy().astype(np.int64))
            encoded += table["img"].combine_chunks().field("bytes").to_pylist()
        except (pa.ArrowException, OSError, KeyError) as error:
            raise GcdbenchError(
                f"{path} is not a parquet file with the columns img and {label_column}: {error}"
            ) from error
    if not labels:
        raise absent(folder, TEST_PARQUET)
    ids = np.concatenate(labels)
    names = [str(number) for number in range(ids.max() + 1)]
    if (listed := folder / "classes.txt").is_file():
        names = listed.read_text("utf-8-sig").split()
    return ids, names, _EncodedImages(encoded)


class _EncodedImages(Images):
    side = 32

    def __init__(self, encoded: list[bytes]) -> None:
        self._encoded = encoded

    def load(self, index: int) -> Image.Image:
        try:
            return Image.open(io.BytesIO(self._encoded[index])).convert("RGB")
        except (OSError, SyntaxError) as error:
            raise GcdbenchError(f"Image {index} of the parquet files cannot be read.") from error

    def content_keys(self) -> NDArray[np.uint64]:
        """Of the pixels, so that a parquet copy and the official archive are one data set."""

        def decode(positions: Positions) -> NDArray[np.uint64]:
            return np.array([[content_key(self.load(at).tobytes())] for at in positions], np.uint64)

        encoded = np.array([content_key(content) for content in self._encoded], np.uint64)
        digests = RowCache("digests", "pixels", (1,), np.uint64)
        return digests.fetch(encoded, decode, piece_rows=8192, description="Checking images")[:, 0]
