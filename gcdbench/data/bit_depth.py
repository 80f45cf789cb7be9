"""Bringing images of more than 8 bits a sample down to 8."""

import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

FEWEST_BITS, MOST_BITS = 8, 14  # Of data that leaves the top of a 16-bit sample unused.
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deeper grey images to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    return Image.fromarray(_scale(values, max(values.max(), 1.0 if image.mode == "F" else 65535.0)))


def at_own_depth(
    image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]
) -> Image.Image | None:
    """The 8-bit picture of a 16-bit file whose data has fewer bits. None for any other image.

    `image` must not be loaded yet, because Pillow then forgets how the file is laid out.
    """
    if not image.tile or image.format not in ("TIFF", "PNG", "PPM"):
        return None
    codec, layout = image.tile[0].codec_name, cast(Any, image.tile[0].args)
    if codec.startswith("ppm") and layout[-1] != 65535:  # Pillow scales by the stated maximum.
        return None
    if image.mode.startswith("I"):
        bands = [np.asarray(image)]
    elif image.mode in ("RGB", "RGBA") and (codec.startswith("ppm") or ";16" in _raw_mode(layout)):
        if np.asarray(image)[..., :3].max() > 2 ** (MOST_BITS - 8):  # PPM rounds up.
            return None
        samples = _colour_samples(image, reopen)
        bands = [samples[..., :3], *([samples[..., 3:]] if image.mode == "RGBA" else [])]
    else:
        return None
    stated = _stated_bits(image)
    if (bits := _bits(bands[0], stated)) > MOST_BITS:
        return None
    pixels = _scale(bands[0], 2**bits - 1)
    for alpha in bands[1:]:  # It may fill the 16 bits although the colours do not.
        pixels = np.dstack([pixels, _scale(alpha, 2**bits - 1 if alpha.max() < 2**bits else 65535)])
    picture = Image.fromarray(pixels)
    orientation = ExifTags.Base.Orientation
    picture.getexif()[orientation] = image.getexif().get(orientation, 1)
    return picture


def _bits(values: NDArray[Any], stated: int | None) -> int:
    """Few files say how many bits they use, so the brightest sample has to."""
    needed = max(int(values.max()), 0).bit_length()
    if not 0 < needed <= MOST_BITS:
        return 16
    if stated and stated >= needed:
        return stated
    step = int(np.gcd.reduce(values, axis=None))
    widened = step == 256 or step % 257 == 0  # A dark 8-bit picture, spread over the full range.
    return 16 if widened else max(needed, FEWEST_BITS)


def _stated_bits(image: Image.Image) -> int | None:
    tags = getattr(image, "tag_v2", {})
    if ExifTags.Base.MaxSampleValue in tags:
        return int(np.max(tags[ExifTags.Base.MaxSampleValue])).bit_length()
    return 12 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else None


def _colour_samples(image: Image.Image, reopen: Callable[[], ImageFile.ImageFile]) -> NDArray[Any]:
    """Pillow keeps the high byte of a colour sample. In the other byte order, it keeps the low."""

    def read(raw_mode: str) -> NDArray[np.uint16]:
        with reopen() as again:
            again.tile = [_in_raw_mode(tile, raw_mode) for tile in again.tile]
            return np.asarray(again).astype(np.uint16)

    high = np.asarray(image).astype(np.uint16) << 8
    with reopen() as again:
        codec, _, _, layout = again.tile[0]
    planar = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2
    raw_mode = _raw_mode(layout)
    if planar or codec == "ppm_plain":  # No raw mode reaches their low bytes.
        return high + 128 * (high > 0).astype(np.uint16)
    if codec == "ppm":
        return read("RGB;16B") << 8 | read("RGB;16L")
    if raw_mode == "LA;16B":
        return high | read("RGBA")[..., [1, 1, 1, 3]]
    return high | read(raw_mode[:-1] + _OTHER_BYTE[raw_mode[-1]])


def _in_raw_mode(tile: Any, raw_mode: str) -> Any:
    if tile.codec_name == "ppm":
        return tile._replace(codec_name="raw", args=raw_mode)
    return tile._replace(
        args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:])
    )


def _raw_mode(layout: Any) -> str:
    return layout if isinstance(layout, str) else layout[0]


def _scale(values: NDArray[Any], white: float) -> NDArray[np.uint8]:
    return (values.astype(np.float32, copy=False).clip(0) * (255 / white)).round().astype(np.uint8)
