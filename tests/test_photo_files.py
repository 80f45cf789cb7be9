"""What phones and cameras leave in a folder."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from gcdbench.data import image_files
from gcdbench.discovery.photos import Photos
from helpers import write_image


def corners(size=(96, 64)):
    colours = np.array([[(250, 0, 0), (0, 250, 0)], [(0, 0, 250), (250, 250, 250)]], np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.NEAREST)


def turned(orientation, size=(96, 64)):
    image = corners(size)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return image


def write_heic(path, image, **options):
    heif = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
    heif.save(path, exif=image.getexif().tobytes(), quality=90, **options)


def alike(first, second):
    return first.size == second.size and np.abs(np.int16(first) - np.int16(second)).mean() < 8


@pytest.mark.parametrize(("name", "orientation"), [("a.HEIC", 6), ("a.hif", 3), ("a.jpg", 1)])
def test_a_heic_photo_is_turned_upright_once(name, orientation):
    write_heic(name, turned(orientation))
    assert alike(
        Photos.read(Path(name)).images.load(0), ImageOps.exif_transpose(turned(orientation))
    )


def test_a_cut_off_heic_is_skipped():
    write_image(Path("wild/a.jpg"))
    write_heic("wild/b.heic", corners(), thumbnails=[32])
    whole = Path("wild/b.heic").read_bytes()
    for number, length in enumerate([20, len(whole) // 2, len(whole) - 10]):
        Path(f"wild/cut{number}.heic").write_bytes(whole[:length])
    photos = Photos.read(Path("wild"))
    assert {"cut0.heic", "cut1.heic"} <= set(photos.skipped)
    assert all(photos.images.load(at).mode == "RGB" for at in range(len(photos.names)))


def test_the_heic_library_is_imported_only_for_a_heic():
    code = "import sys, gcdbench.data.image_files; sys.exit('pillow_heif' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
def test_a_200_megapixel_jpeg_is_decoded_at_an_eighth():
    Image.new("L", (16320, 12240), 90).save("big.jpg")
    assert Photos.read(Path("big.jpg")).images.load(0).size == (2040, 1530)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_only_a_huge_image_is_shrunk_and_it_is_still_upright(name, monkeypatch):
    monkeypatch.setattr(image_files, "SHRUNK_SIDE", 32)
    turned(6).save(name, exif=turned(6).getexif(), lossless=True)
    images = Photos.read(Path(name)).images
    assert alike(images.load(0), ImageOps.exif_transpose(turned(6)))
    monkeypatch.setattr(image_files, "HUGE_PIXELS", 1000)
    assert alike(images.load(0), ImageOps.exif_transpose(turned(6, (48, 32))))


def test_raw_and_video_files_are_counted(capsys):
    for name in ["a.jpg", "a.CR2", "b/c.nef", "d.MP4", ".e.mov"]:
        write_image(Path("wild", name))
    assert Photos.read(Path("wild")).names == ["a.jpg"]
    said = capsys.readouterr().err
    assert "2 RAW files" in said
    assert "1 video file," in said


@pytest.mark.parametrize("root", [".", "b/..", "b/../"])
def test_names_are_within_the_folder_however_it_is_spelt(root):
    write_image(Path("b/c.jpg"))
    assert Photos.read(Path(root)).names == ["b/c.jpg"]
