"""Folders of photos and feature files, as users really have them."""

import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import gcdbench
from gcdbench import GcdbenchError
from gcdbench.data.catalogue import load_dataset
from gcdbench.data.dataset import Dataset
from gcdbench.data.image_files import FileImages
from helpers import ON_PHOTOS, write_image, write_photos

RED = Image.new("RGB", (8, 8), (255, 0, 0))
GREY = np.full((8, 8), 128)


@pytest.mark.parametrize(
    ("name", "image", "format", "colour"),
    [
        ("grey.png", Image.fromarray(GREY.astype(np.uint8)), "PNG", (128, 128, 128)),
        ("deep.png", Image.fromarray((GREY * 257).astype(np.uint16)), "PNG", (128, 128, 128)),
        ("deep.tif", Image.fromarray((GREY * 257).astype(">u2")), "TIFF", (128, 128, 128)),
        ("float.tiff", Image.fromarray((GREY / 255).astype(np.float32)), "TIFF", (128, 128, 128)),
        ("palette.png", RED.convert("P"), "PNG", (255, 0, 0)),
        ("alpha.png", RED.convert("RGBA"), "PNG", (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (8, 8)), "PNG", (255, 255, 255)),
        ("cmyk.jpg", RED.convert("CMYK"), "JPEG", (255, 0, 0)),
        ("really-png.JPEG", RED, "PNG", (255, 0, 0)),
        ("a.WEBP", RED, "WEBP", (255, 0, 0)),
        ("a.bmp", RED, "BMP", (255, 0, 0)),
    ],
)
def test_every_kind_of_image_loads_as_sensible_rgb(photos, name, image, format, colour):
    (photos / "z").mkdir()
    image.save(photos / "z" / name, format)
    dataset = load_dataset(photos)
    loaded = dataset.items.load(60)
    assert (len(dataset), loaded.mode) == (61, "RGB")
    assert loaded.getpixel((4, 4)) == pytest.approx(colour, abs=3)


def test_own_photos_are_turned_upright_and_benchmarks_are_not(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (20, 10)).save(path := tmp_path / "turned.jpg", exif=exif)
    own, official = FileImages([path], own_photos=True), FileImages([path])
    assert (own.load(0).size, official.load(0).size) == ((10, 20), (20, 10))
    assert own.content_keys() != official.content_keys()


def test_unreadable_files_are_listed_and_clutter_is_ignored(photos, capsys):
    clean = load_dataset(photos)
    Image.effect_noise((200, 200), 64).save(cut := photos / "a" / "00-cut.jpg")
    cut.write_bytes(cut.read_bytes()[:5000])
    (photos / "b" / "empty.png").touch()
    (photos / "c" / "link.png").symlink_to("nowhere")
    (photos / "c" / "loop").symlink_to(photos / "c")
    for name in (
        "a0/text.jpg",
        ".DS_Store",
        "a/._00.png",
        "a/Thumbs.db",
        "notes.txt",
        "docs/read.txt",
    ):
        (photos / name).parent.mkdir(exist_ok=True)
        (photos / name).write_text("not an image")
    for name in (".ipynb_checkpoints/x.jpg", "a/.ipynb_checkpoints/x.jpg", "loose.jpg"):
        write_image(photos / name)
    (photos / "empty").mkdir()
    messy = load_dataset(photos)
    assert (messy.class_names, messy.fingerprint) == (clean.class_names, clean.fingerprint)
    listed = capsys.readouterr().err
    assert all(
        name in listed for name in ("00-cut.jpg", "empty.png", "text.jpg", "link.png", "loose.jpg")
    )
    assert "._00" not in listed


def test_classes_are_in_string_order(tmp_path):
    names = ("0", "2", "10", "B", "a", "é")
    assert load_dataset(write_photos(tmp_path / "p", names)).class_names == [
        "0",
        "10",
        "2",
        "B",
        "a",
        "é",
    ]


def test_awkward_names_work_from_run_to_table(cli, tmp_path):
    name = "=[red] <b> 鳥, é_%&"
    write_photos(tmp_path / name, ("a b", "[x]", "<i>", "=1", "猫", "é_%&"))
    outcome = cli("run --methods kmeans --backbone random-tiny --dataset", name)
    assert outcome.status == 0
    assert name in outcome.out
    assert name in outcome.err
    assert json.loads(cli("table --format json").out)[0]["dataset"] == name


def test_an_image_past_the_pixel_limit_is_refused_by_name(photos, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 300)
    write_image(photos / "a" / "huge.jpg", size=(20, 20))
    with pytest.raises(GcdbenchError, match=r"huge\.jpg is past Pillow's limit.*400 pixels"):
        load_dataset(photos)


def test_a_changed_added_or_renamed_image_never_reuses_the_wrong_work(cli, photos, tmp_path):
    def fingerprints():
        assert cli(f"run --methods kmeans {ON_PHOTOS}").status == 0
        return len({row["data_fingerprint"] for row in json.loads(cli("table --format json").out)})

    def cached_rows():
        return sum(
            int(p.stem.rpartition("-")[2])
            for p in (tmp_path / "cache/features").rglob("*-*.gcdbench")
        )

    assert (fingerprints(), cached_rows()) == (1, 60)
    Image.new("RGB", (16, 16), "blue").save(photos / "a" / "00.png")
    assert (fingerprints(), cached_rows()) == (2, 61)
    write_image(photos / "a" / "new.jpg")
    assert (fingerprints(), cached_rows()) == (3, 62)
    (photos / "a" / "01.png").rename(photos / "b" / "01.png")
    assert (fingerprints(), cached_rows()) == (4, 62)


def test_own_data_never_takes_a_benchmarks_name(photos):
    assert load_dataset(photos.rename("cifar100")).name == "cifar100-own"


def test_a_folder_without_classes_is_refused(tmp_path):
    write_image(tmp_path / "flat" / "a.jpg")
    with pytest.raises(GcdbenchError, match="at least two class folders"):
        load_dataset("flat")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (
            {"features": [[0, 1], [np.nan, 1]], "labels": [0, 1]},
            "NaN or infinity in 1 rows, first in row 1",
        ),
        ({"features": [[np.inf], [-np.inf]], "labels": [0, 1]}, "NaN or infinity in 2 rows"),
        ({"features": [[0], [1]], "labels": [0, 1, 1]}, "2 rows of features but labels of shape"),
        ({"features": [0, 1], "labels": [0, 1]}, "must be numbers of shape"),
        ({"features": [[0], [1]], "labels": np.array([0, {}])}, "pickles never are"),
        ({"features": [[0], [1]], "labels": [0, -1]}, "label -1"),
        ({"features": np.zeros((2, 3)), "labels": [0, 1]}, "every row of features is zero"),
        ({"features": [[1, 2], [1, 2], [3, 6]], "labels": [0, 1, 1]}, "is the same once scaled"),
        ({"x": [[0], [1]], "labels": [0, 1]}, "no array 'features'"),
    ],
)
def test_faulty_feature_files_are_refused(arrays, cause):
    np.savez("f.npz", **arrays)
    with pytest.raises(GcdbenchError, match=cause):
        load_dataset("f.npz")


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    (tmp_path / "f.npz").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(GcdbenchError, match="not a usable"):
        load_dataset("f.npz")
    assert not (tmp_path / "sprung").exists()


def test_feature_labels_may_be_text_or_sparse_numbers():
    for labels in (["dog", "cat", "dog"], [70, 5, 70], [[70.0], [5.0], [70.0]]):
        np.savez("f.npz", features=np.eye(3, dtype=np.float16), labels=labels)
        assert load_dataset("f.npz").labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "scale", [1e20, 1e-20, 1e-14, 1e300, 1e-300, np.logspace(-60, 60, 120)[:, None]]
)
def test_features_of_any_scale_get_the_right_score(vectors, scale):
    with np.load(vectors) as arrays:
        np.savez("f.npz", features=arrays["features"] * scale, labels=arrays["labels"])
    assert gcdbench.run("ss-kmeans", "f.npz")[0].metrics.standard.all == 100


@pytest.mark.parametrize(("scale", "kept"), [(1, True), (1e15, True), (1e-9, True), (1e20, False)])
def test_only_rescaled_features_get_a_new_fingerprint(scale, kept):
    features, labels = (np.eye(4) * scale).astype(np.float32), np.arange(4)
    np.savez("f.npz", features=features, labels=labels)
    as_saved = Dataset("f", labels, list("0123"), features)
    assert (load_dataset("f.npz").fingerprint == as_saved.fingerprint) == kept


@pytest.mark.parametrize("name", ["f.npy", "f.zip", "f"])
def test_another_kind_of_file_is_told_what_is_accepted(tmp_path, name):
    (tmp_path / name).write_bytes(b"1,2\n")
    with pytest.raises(
        GcdbenchError, match=r"class folders, a \.csv or \.parquet list, or an \.npz"
    ):
        load_dataset(name)


@pytest.mark.parametrize(
    ("name", "cause"), [("f.csv", "needs a header row"), ("f.parquet", "is not a parquet list")]
)
def test_a_table_that_is_no_list_is_told_so(tmp_path, name, cause):
    (tmp_path / name).write_bytes(b"1,2\n")
    with pytest.raises(GcdbenchError, match=cause):
        load_dataset(name)


def test_names_that_are_not_utf8_work_from_run_to_table(cli, tmp_path, vectors):
    odd = os.fsdecode(b"caf\xe9")
    write_photos(tmp_path / odd, (odd, os.fsdecode(b"caf\xe8"), "c", "d", "e", "f"))
    (tmp_path / odd / "c" / f"{odd}.png").write_bytes(b"broken")
    write_image(tmp_path / odd / "d" / f"{odd}.jpg")
    vectors.rename(f"{odd}2.npz")
    pq.write_table(pa.table({"caption": list("abcdefgh")}), "c.parquet")
    os.rename("c.parquet", f"{odd}.parquet")
    assert load_dataset(odd).class_names[1:3] == ["caf%E8", "caf%E9"]
    options = f"--backbone random-tiny --captions {odd}.parquet"
    assert cli(f"run --methods vlm-ncd --dataset {odd} {options}").status == 0
    assert cli(f"run --methods kmeans --dataset {odd}2.npz").status == 0
    for form in ("html", "csv", "latex", "markdown"):
        assert cli(f"table --format {form} -o table").status == 0
    rows = json.loads(cli("table --format json").out)
    assert {row["dataset"] for row in rows} == {"caf%E9", "caf%E92"}
