"""Images kept as files: decoding them, and finding the ones that cannot be read."""

import io
import os
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from gcdbench.data.bit_depth import at_own_depth, eight_bit
from gcdbench.data.dataset import Images
from gcdbench.errors import GcdbenchError, listing
from gcdbench.runtime.console import notice
from gcdbench.storage.files import content_key
from gcdbench.storage.row_cache import Positions, RowCache

UNREADABLE = 0  # The content key of a file that does not decode.
KEY_RULE = 3  # Raised when some file gets another key, so that no stored key of it is used.
MOST_ELONGATED = 100  # Beyond this, resizing the shorter side would make the other enormous.
DRAFT_SIZE = (512, 512)  # Twice what any transform resizes to, so nothing visible is lost.
MOST_PIXELS = 500_000_000  # Phones make 200 megapixels, and cameras that shift their sensor 400.
HUGE_PIXELS = 89_478_485  # Pillow's own limit. The pixels of smaller images are in users' caches.
SHRUNK_SIDE = 1024

# Pillow has one limit for the whole process. One that a caller has lifted further stays.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
_ONE_HUGE_IMAGE = threading.Lock()


class FileImages(Images):
    """Benchmarks decode as the official code does. `own_photos` are also turned upright."""

    def __init__(self, paths: Sequence[str], *, own_photos: bool = False) -> None:
        self.paths, self.own_photos = paths, own_photos

    def load(self, index: int) -> Image.Image:
        reopen = partial(_open, Path(self.paths[index]).read_bytes())
        with reopen() as file, _room_for(file):
            image = at_own_depth(file, reopen) or file
            if not self.own_photos:
                return eight_bit(image).convert("RGB")
            shrink = file.format == "HEIF" or _is_huge(file)
            image.draft("RGB", DRAFT_SIZE)
            # Before it is turned and converted, since each of those makes a copy.
            if shrink and image.mode in ("L", "RGB", "RGBA", "CMYK"):
                image = image.reduce(max(min(image.size) // SHRUNK_SIDE, 1))
            return as_photo(image)

    @cached_property
    def file_keys(self) -> NDArray[np.uint64]:
        """The content key of each file. A file is read again only when it has changed on disk."""

        def inspect(positions: Positions) -> NDArray[np.uint64]:
            with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor() as pool:
                groups = np.array_split(positions, 64)
                keys = pool.map(lambda group: [_inspect(self.paths[at]) for at in group], groups)
                return np.array([[key] for group in keys for key in group], np.uint64)

        stamps = np.array([file_stamp(path) for path in self.paths], np.uint64)
        digests = RowCache("digests", ("images", KEY_RULE), (1,), np.uint64)
        return digests.fetch(stamps, inspect, piece_rows=4096, description="Checking images")[:, 0]

    def content_keys(self) -> NDArray[np.uint64]:
        if broken := list(compress(self.paths, self.file_keys == UNREADABLE)):
            raise GcdbenchError(
                f"{len(broken):,} of {len(self.paths):,} images are missing or cannot be read. "
                f"Skipping them would change the split, so restore them first:{listing(broken)}"
            )
        # The same file decodes differently under the two rules, so it gets two keys.
        return ~self.file_keys if self.own_photos else self.file_keys


def as_photo(image: Image.Image) -> Image.Image:
    """Upright, in RGB, and on white where it is transparent."""
    upright = eight_bit(ImageOps.exif_transpose(image))
    if upright.has_transparency_data:
        paper = Image.new("RGBA", upright.size, "white")
        upright = Image.alpha_composite(paper, upright.convert("RGBA"))
    return upright.convert("RGB")


def readable_photos(paths: Sequence[str]) -> tuple[FileImages, NDArray[np.bool_]]:
    """A user's photos without the unreadable ones, which are listed; and which were kept."""
    keys = FileImages(paths).file_keys
    kept = keys != UNREADABLE
    if not kept.all():
        skipped = list(compress(paths, ~kept))
        notice(f"Skipping {len(skipped):,} files that are not readable images:{listing(skipped)}")
    photos = FileImages(list(compress(paths, kept)), own_photos=True)
    photos.file_keys = keys[kept]
    return photos, kept


def file_stamp(path: str | Path) -> int:
    """A key that changes whenever the file at `path` does."""
    try:
        status = os.stat(path)
        state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        state = None
    return content_key(repr((os.path.abspath(path), state)).encode())


def _open(content: bytes) -> ImageFile.ImageFile:
    if content[4:8] == b"ftyp":
        _register_heif()
    return Image.open(io.BytesIO(content))


@cache
def _register_heif() -> None:
    """The plugin turns a photo upright itself, and resets the EXIF tag so that we do not again."""
    from pillow_heif import register_heif_opener

    Image.init()  # AVIF shares the container, so Pillow's own reader must come first.
    register_heif_opener()


def _is_huge(image: Image.Image) -> bool:
    return image.width * image.height > HUGE_PIXELS


def _room_for(image: Image.Image) -> AbstractContextManager[object]:
    """A huge image may take a gigabyte to decode, so threads take turns with those."""
    return _ONE_HUGE_IMAGE if _is_huge(image) else nullcontext()


def _inspect(path: str) -> int:
    try:
        content = Path(path).read_bytes()
        with _open(content) as image, _room_for(image):
            if image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
                raise Image.DecompressionBombError(f"It has {image.width * image.height:,} pixels.")
            if max(image.size) > MOST_ELONGATED * min(image.size):
                return UNREADABLE
            if at_own_depth(image, partial(_open, content)):
                # Tokens and results from a decoding at the full range have the plain key.
                return content_key(content + b"at its own depth")
            # A HEIF's smallest draft is its thumbnail, which may be sound when the photo is not.
            image.draft("RGB", DRAFT_SIZE if image.format == "HEIF" else (1, 1))
            image.load()
    except Image.DecompressionBombError as error:
        raise GcdbenchError(
            f"{path} is past Pillow's limit of {Image.MAX_IMAGE_PIXELS:,} pixels. {error} "
            "Scale it down or move it away."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError):
        return UNREADABLE
    return content_key(content)
