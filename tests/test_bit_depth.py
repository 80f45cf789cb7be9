"""Data of 8 to 14 bits in 16-bit files."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gcdbench.data.image_files import FileImages, file_stamp
from gcdbench.storage.files import content_key
from gcdbench.storage.row_cache import RowCache

SHARES = np.random.default_rng(0).random((6, 9, 4))


def png(samples):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, bands = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][bands - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND")))


def tiff(samples, order="<", deflate=False, more=None):
    height, width, bands = samples.shape
    data = samples.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 1 + (bands > 1)}
    tags |= {273: 256, 277: bands, 278: height, 279: len(data)} | (more or {})
    entries = b"".join(struct.pack(f"{order}HHIHH", t, 3, 1, tags[t], 0) for t in sorted(tags))
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return (start + entries).ljust(256, b"\0") + data


def netpbm(samples, most=65535):
    height, width, bands = samples.shape
    header = f"P{5 + (bands > 1)} {width} {height} {most}\n"
    return header.encode() + samples.astype(">u2").tobytes()


def decoded(content):
    """The pixels, and whether the key is the plain one of the file's bytes."""
    Path("image").write_bytes(content)
    images = FileImages(["image"], own_photos=True)
    return np.asarray(images.load(0), float), int(images.file_keys[0]) == content_key(content)


@pytest.mark.parametrize("bits", [8, 10, 11, 12, 14, 16])
@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize(
    "write", [png, tiff, netpbm, lambda s: tiff(s, ">"), lambda s: tiff(s, ">", deflate=True)]
)
def test_any_depth_looks_like_its_full_range_copy(write, bands, bits):
    pixels, plain_key = decoded(write((SHARES[..., :bands] * (2**bits - 1)).round()))
    assert np.abs(pixels - SHARES[..., :bands] * 255).max() <= 1
    assert plain_key == (bits == 16)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("bands", [1, 3])
def test_alpha_may_have_either_depth(bands, opaque):
    samples = np.dstack([SHARES[..., :bands] * 4095, np.full((6, 9), opaque)])
    assert np.abs(decoded(png(samples))[0] - SHARES[..., :bands] * 255).max() <= 1


@pytest.mark.parametrize(
    "content",
    [
        png((SHARES[..., :1] * 15).round() * 257),
        png((SHARES[..., :3] * 15).round() * 257),
        tiff(SHARES[..., :1] * 4000, more={281: 65535}),
        netpbm(SHARES[..., :1] * 250, most=4095),
        png(np.zeros((6, 9, 1))),
    ],
    ids=["widened", "widened colour", "stated", "stated maximum", "black"],
)
def test_an_image_that_is_known_to_be_dark_stays_dark_and_keeps_its_key(content):
    pixels, plain_key = decoded(content)
    assert (pixels.max() <= 16, plain_key) == (True, True)


def test_a_shallow_image_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray((SHARES[..., 0] * 4095).astype("u2"))
    for name in ("a.png", "a.tif"):
        image.save(name, exif=exif)
        pixels = decoded(Path(name).read_bytes())[0][..., 0]
        assert np.abs(pixels - np.rot90(SHARES[..., 0], -1) * 255).max() <= 1


def test_a_key_stored_for_the_full_range_decoding_is_not_used():
    Path("a.png").write_bytes(content := png(SHARES[..., :1] * 4095))
    stamps, plain = np.array([file_stamp("a.png")], np.uint64), np.uint64([[content_key(content)]])
    earlier = RowCache("digests", "images", (1,), np.uint64)
    earlier.fetch(stamps, lambda _: plain, piece_rows=1, description="")
    assert FileImages(["a.png"]).file_keys[0] != plain[0, 0]
