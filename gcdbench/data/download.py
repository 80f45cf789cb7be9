"""The downloads folder, which gains a data set only when it is whole and is the right one."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from gcdbench.data.image_files import file_stamp
from gcdbench.data.transfer import MEGABYTE, transfer
from gcdbench.data.unpacking import unpack
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import notice
from gcdbench.storage import cache
from gcdbench.storage.files import PARTIAL_SUFFIX

T = TypeVar("T")
# Reads a folder, and raises GcdbenchError if it does not hold what is wanted.
Reader = Callable[[Path], T]
_LOCK = "lock"


@dataclass(frozen=True)
class Archive:
    url: str
    megabytes: int
    checksum: str | None  # "algorithm:digest"
    local_option: str = "--data"
    mirrors: tuple[str, ...] = ()  # Other addresses of the same file.

    @property
    def folder(self) -> Path:
        return cache.cache_root() / "downloads" / self.url.rpartition("/")[2].partition(".")[0]

    def obtain(self, read: Reader[T], local: Path | None = None) -> T:
        """Read the archive's contents, unpacked from `local` or from a download."""
        folder = self.folder
        if local and not self.checksum:  # Nothing shows that it can stand in for the official one.
            folder = folder.with_name(f"{folder.name}-{file_stamp(local):016x}")
        return _obtain(folder, read, lambda work: self._fill(work, read, local))

    def _fill(self, work: Path, read: Reader[object], local: Path | None) -> Path:
        contents = work / "contents"

        def accept(archive: Path) -> None:
            self._verify(archive)
            try:
                unpack(archive, contents)
                read(contents)
            except BaseException as error:
                shutil.rmtree(contents, ignore_errors=True)
                if isinstance(error, GcdbenchError):
                    cause = str(error).replace(str(contents), "the archive").rstrip(".")
                    raise OSError(f"it is the wrong archive. {cause}") from error
                raise

        shutil.rmtree(contents, ignore_errors=True)  # From a run that was killed.
        held = sum(path.stat().st_size for path in work.iterdir())
        needed = 1.2 * local.stat().st_size if local else 2.2 * self.megabytes * MEGABYTE - held
        if shutil.disk_usage(work).free < needed:
            raise GcdbenchError(
                f"{local or self.url} needs {needed / cache.GB:.1f} GB free in {work.parent}. Make "
                "room, set GCDBENCH_CACHE to another disk, or give an unpacked copy with "
                f"{self.local_option}."
            )
        try:
            if local:
                accept(local)
            else:
                transfer((self.url, *self.mirrors), work, self.megabytes, accept)
        except OSError as error:
            cause = f"{local}: {error}" if local else error
            raise GcdbenchError(
                f"Could not get {cause}. Try again, or download and unpack {self.url} yourself "
                f"and give the copy with {self.local_option} PATH."
            ) from error
        return contents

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
        return cache.cache_root() / "downloads" / self.repository.rpartition("/")[2]

    def obtain(self, read: Reader[T]) -> T:
        return _obtain(self.folder, read, self._fill)

    def _fill(self, work: Path) -> Path:
        from huggingface_hub import snapshot_download

        contents = work / "contents"
        try:
            snapshot_download(
                self.repository,
                repo_type="dataset",
                revision=self.revision,
                allow_patterns=self.pattern,
                local_dir=contents,
            )
            next(contents.glob(self.pattern))
        except Exception as error:  # The hub client raises its HTTP library's errors too.
            raise GcdbenchError(
                f"Could not download https://huggingface.co/datasets/{self.repository} "
                f"({type(error).__name__}). Give its TSV file with --captions PATH instead."
            ) from error
        return contents


def stored(folder: Path, read: Reader[T]) -> Iterator[T]:
    """What can be read from the folder, and from those that took its place."""
    for copy in (folder, *sorted(folder.parent.glob(f"{folder.name}.[0-9]*"))):
        if copy.is_dir():
            try:
                yield read(copy)
            except (GcdbenchError, FileNotFoundError):
                continue


def _obtain(folder: Path, read: Reader[T], fill: Callable[[Path], Path]) -> T:
    for found in stored(folder, read):
        return found
    with _work_folder(folder) as work:
        for found in stored(folder, read):  # Another run may have got there first.
            return found
        contents = fill(work)
        cache.own(contents)
        # A folder of that name with other contents may be a user's, so it stays.
        names = (folder.with_name(f"{folder.name}.{n}") if n > 1 else folder for n in count(1))
        place = contents.rename(next(name for name in names if not os.path.lexists(name)))
    return read(place)


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    """One run at a time has it. It outlasts a failure only if it holds something to resume."""
    work = folder.with_name(f".{folder.name}{PARTIAL_SUFFIX}")
    lock, finished = FileLock(work / _LOCK), False
    for attempt in count():
        work.mkdir(parents=True, exist_ok=True)  # Its last holder removes it.
        with suppress(Timeout, FileNotFoundError):
            lock.acquire(timeout=1)
            break
        if attempt == 1:
            notice(f"Waiting for another run that is getting {folder.name}")
    try:
        yield work
        finished = True
    finally:
        files = (path for path in work.rglob("*") if path.is_file() and path.name != _LOCK)
        if finished or not any(path.stat().st_size for path in files):
            shutil.rmtree(work, ignore_errors=True)
        lock.release()
