"""Downloading and unpacking archives, so that nothing half-done is ever kept."""

import hashlib
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from gcdbench.cache import GB, cache_root
from gcdbench.console import notice, progress
from gcdbench.errors import GcdbenchError

TIMEOUT_SECONDS = 30
MEGABYTE = 10**6


@dataclass(frozen=True)
class Archive:
    url: str
    megabytes: int
    checksum: str | None  # "algorithm:digest"
    local_option: str = "--data"

    @property
    def folder(self) -> Path:
        return cache_root() / "downloads" / self.url.rpartition("/")[2].partition(".")[0]

    def obtain(self, local: Path | None = None) -> Path:
        """The folder of the archive's contents, unpacked from `local` or from a download."""
        if self.folder.is_dir():
            return self.folder
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        needed = 2.2 * self.megabytes * MEGABYTE
        if shutil.disk_usage(self.folder.parent).free < needed:
            raise GcdbenchError(
                f"{self.url} needs {needed / GB:.1f} GB free in {self.folder.parent}. Make room, "
                f"set GCDBENCH_CACHE to another disk, or give a copy with {self.local_option}."
            )
        with tempfile.TemporaryDirectory(prefix=".", dir=self.folder.parent) as work:
            try:
                archive = local or self._download(Path(work, "archive"))
                self._verify(archive)
                _unpack(archive, Path(work, "contents"))
            except (
                OSError,
                EOFError,
                HTTPException,
                tarfile.TarError,
                zipfile.BadZipFile,
                zlib.error,
            ) as error:
                raise GcdbenchError(
                    f"Could not get {local or self.url}: {error}. Try again, or download and "
                    f"unpack {self.url} yourself and give the copy with {self.local_option} PATH."
                ) from error
            try:
                Path(work, "contents").rename(self.folder)
            except OSError:
                if not self.folder.is_dir():  # Otherwise another run got there first.
                    raise
        return self.folder

    def _download(self, target: Path) -> Path:
        notice(f"Downloading {self.url} (about {self.megabytes:,} MB)")
        with (
            urllib.request.urlopen(self.url, timeout=TIMEOUT_SECONDS) as response,
            target.open("wb") as file,
            progress("Megabytes", self.megabytes) as advance,
        ):
            while block := response.read(MEGABYTE):
                file.write(block)
                advance(1)
            if file.tell() < int(response.headers.get("Content-Length", 0)):
                raise OSError(f"the download was cut off after {file.tell():,} bytes")
        return target

    def _verify(self, archive: Path) -> None:
        if self.checksum:
            algorithm, expected = self.checksum.split(":")
            with archive.open("rb") as file:
                found = hashlib.file_digest(file, algorithm).hexdigest()
            if found != expected:
                raise OSError(f"its {algorithm} checksum is {found}, not {expected}")


@dataclass(frozen=True)
class HubFiles:
    """Parquet files of a Hugging Face data set, with the interface of `Archive`."""

    repository: str
    pattern: str
    megabytes: int
    revision: str | None = None

    @property
    def folder(self) -> Path:
        return cache_root() / "downloads" / self.repository.rpartition("/")[2]

    def obtain(self) -> Path:
        from huggingface_hub import snapshot_download

        unfinished = self.folder.with_name(f".{self.folder.name}")
        if not self.folder.is_dir():
            try:
                snapshot_download(
                    self.repository,
                    repo_type="dataset",
                    revision=self.revision,
                    allow_patterns=self.pattern,
                    local_dir=unfinished,
                )
                next(unfinished.glob(self.pattern))
            except Exception as error:  # The hub client raises its HTTP library's errors too.
                raise GcdbenchError(
                    f"Could not download https://huggingface.co/datasets/{self.repository} "
                    f"({type(error).__name__}). Give its TSV file with --captions PATH instead."
                ) from error
            unfinished.rename(self.folder)
        return self.folder


def _unpack(archive: Path, target: Path) -> None:
    if tarfile.is_tarfile(archive):
        shutil.unpack_archive(archive, target, "tar", filter="data")
    else:
        shutil.unpack_archive(archive, target, "zip")
