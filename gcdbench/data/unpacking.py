"""Unpacking an archive as plain files, all within one folder."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path


def unpack(archive: Path, target: Path) -> None:
    """Raises OSError for whatever is wrong with the archive."""
    target.mkdir()
    try:
        if tarfile.is_tarfile(archive):
            _unpack_tar(archive, target.resolve())
        else:
            shutil.unpack_archive(archive, target, "zip")
    except (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(f"it is cut off or damaged ({error})") from error


def _unpack_tar(archive: Path, target: Path) -> None:
    """`extractall` has no safe filter before Python 3.11.4, so only contents are taken from it.

    That leaves no link, device, owner or mode to make safe. A link within the archive is copied.
    """
    with tarfile.open(archive) as tar:
        for member in tar:
            path = (target / member.name).resolve()
            if not path.is_relative_to(target):
                raise OSError(f"its file {member.name} would lie outside its folder")
            try:
                content = tar.extractfile(member)
            except (KeyError, RecursionError) as error:
                raise OSError(f"its link {member.name} leads to none of its files") from error
            if content:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
