"""A folder of photos."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gcdbench.data.folders import photo_paths
from gcdbench.data.image_files import FileImages, readable_photos
from gcdbench.data.names import as_text
from gcdbench.errors import GcdbenchError


@dataclass(frozen=True)
class Photos:
    root: Path
    images: FileImages
    skipped: list[str]  # The names of files that cannot be read.

    @classmethod
    def read(cls, root: Path) -> "Photos":
        """Every photo below a folder, or one photo."""
        if not root.exists():
            raise GcdbenchError(f"There is no file or folder {root}.")
        paths, base = (photo_paths(root), root) if root.is_dir() else ([str(root)], root.parent)
        images, kept = readable_photos(paths)
        if not images.paths:
            raise GcdbenchError(f"There is no readable photo in {root}.")
        return cls(
            base,
            images,
            [_name(path, base) for path, ok in zip(paths, kept, strict=True) if not ok],
        )

    @cached_property
    def names(self) -> list[str]:
        return [_name(path, self.root) for path in self.images.paths]


def _name(path: str, root: Path) -> str:
    """Relative to the folder, with forward slashes, and writable as UTF-8."""
    return as_text(path.removeprefix(os.path.join(root, "")).replace(os.sep, "/"))
