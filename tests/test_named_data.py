"""The named data sets, on small copies of their official layouts."""

import hashlib
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.io import savemat

from gcdbench import GcdbenchError
from gcdbench.data import cifar
from gcdbench.data.catalogue import load_dataset
from gcdbench.data.splits import make_split
from gcdbench_splits import class_lists
from helpers import write_image


def names_of(dataset):
    return [Path(path).name for path in dataset.items.paths]


def write_cub(root):
    """Two training images and a test image of each class, listed against the alphabet."""
    rows = [(f"{c + 1:03}.Bird/{n}.jpg", c + 1, int(n != "m")) for c in range(200) for n in "zma"]
    (folder := root / "CUB_200_2011").mkdir(parents=True)
    for column, name in enumerate(("images", "image_class_labels", "train_test_split")):
        (folder / f"{name}.txt").write_text(
            "".join(f"{i} {row[column]}\r\n" for i, row in enumerate(rows, 1))
        )
    for file, _, is_train in rows:
        if is_train:
            write_image(folder / "images" / file)
    return folder


def write_cars(root, nested=False):
    fields = [(name, object) for name in ("x1", "y1", "x2", "y2", "class", "fname")]
    records = [(0, 0, 9, 9, 196 - n, f"{n * 37 % 196:05}.jpg") for n in range(196)]
    (root / "devkit").mkdir(parents=True)
    savemat(root / "devkit" / "cars_train_annos.mat", {"annotations": np.array([records], fields)})
    for *_, label, name in records:
        write_image(root / "cars_train" / ("cars_train" if nested else "") / name, (label, 0, 0))
    return root


def write_folders(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        for file in ("b.JPEG", "a10.jpg", "a2.jpg", "._a2.jpg", "notes.txt"):
            (root / name / file).touch()
    return root


@pytest.mark.parametrize(
    ("name", "classes", "files", "meta", "label_key", "names_key", "column"),
    [
        ("cifar100", 100, ["train"], "meta", "fine_labels", "fine_label_names", "fine_label"),
        (
            "cifar10",
            10,
            [f"data_batch_{n}" for n in range(1, 6)],
            "batches.meta",
            "labels",
            "label_names",
            "label",
        ),
    ],
)
def test_cifar_archive_and_parquet_are_one_data_set(
    tmp_path, monkeypatch, name, classes, files, meta, label_key, names_key, column
):
    pixels = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    labels, planes = np.arange(100)[::-1] % classes, pixels.transpose(0, 3, 1, 2).reshape(100, -1)
    parts = zip(files, np.split(planes, len(files)), np.split(labels, len(files)), strict=True)
    contents = {file: {"data": data, label_key: ids.tolist()} for file, data, ids in parts}
    (folder := tmp_path / "official" / f"{name}-python").mkdir(parents=True)
    for file, content in (contents | {meta: {names_key: list(map(str, range(classes)))}}).items():
        (folder / file).write_bytes(pickle.dumps(content))
    with pytest.raises(GcdbenchError, match="so it is not unpickled"):
        load_dataset(name, folder.parent)
    monkeypatch.setattr(
        cifar,
        "OFFICIAL_MD5",
        {p.name: hashlib.md5(p.read_bytes()).hexdigest() for p in folder.iterdir()},
    )
    official = load_dataset(name, folder.parent)
    assert np.array_equal(official.items.load(3), pixels[3])

    encoded = []
    for image in pixels:
        Image.fromarray(image).save(png := io.BytesIO(), "PNG")
        encoded.append({"bytes": png.getvalue(), "path": None})
    (hub := tmp_path / "hub").mkdir()
    pq.write_table(pa.table({"img": encoded, column: labels}), hub / "train-00000-of-00001.parquet")
    assert load_dataset(name, hub).fingerprint == official.fingerprint


def test_cub_follows_its_index_files_from_either_folder(tmp_path):
    folder = write_cub(tmp_path / "data")
    for root in (folder, folder.parent):
        dataset = load_dataset("cub", root)
        assert (names_of(dataset)[:3], dataset.labels[:3].tolist()) == (
            ["z.jpg", "a.jpg", "z.jpg"],
            [0, 0, 1],
        )
    assert make_split(load_dataset("cub50", folder)).class_names[24:26] == ["025.Bird", "026.Bird"]


def test_a_copy_of_another_size_is_recorded_under_another_name(tmp_path, capsys):
    assert load_dataset("cub", write_cub(tmp_path)).name == "cub-unofficial"
    assert "not the 5,994 of cub" in capsys.readouterr().err


def test_a_benchmark_with_broken_images_stops_before_any_work_and_lists_them(cli, tmp_path):
    images = write_cub(tmp_path / "data") / "images"
    (images / "001.Bird" / "a.jpg").write_bytes(b"")
    (images / "200.Bird" / "z.jpg").unlink()
    assert cli("split --dataset cub --data data").status == 0
    outcome = cli("run --methods kmeans --backbone random-tiny --dataset cub --data data")
    assert outcome.status == 1
    assert all(text in outcome.err for text in ("2 of 400", "001.Bird/a.jpg", "200.Bird/z.jpg"))
    assert not (tmp_path / "cache" / "features").exists()


def test_cars_flat_and_nested_load_alike_without_test_annotations(tmp_path):
    flat, nested = (load_dataset("scars", write_cars(tmp_path / str(n), n)) for n in (False, True))
    assert (names_of(flat)[1], flat.labels[1]) == ("00037.jpg", 194)
    assert flat.fingerprint == nested.fingerprint


def test_cars_names_what_is_missing_and_never_pairs_by_position(tmp_path):
    root = write_cars(tmp_path / "cars")
    for path in list((root / "cars_train").iterdir()):
        path.rename(path.with_name(f"0{path.name}"))
    with pytest.raises(GcdbenchError, match="196 of 196 images are missing"):
        load_dataset("scars", root).items.content_keys()
    shutil.rmtree(root / "devkit")
    with pytest.raises(GcdbenchError, match=r"no devkit/cars_train_annos\.mat"):
        load_dataset("scars", root)


def test_aircraft_sorts_variants_by_code_point_and_keeps_leading_zeros(tmp_path):
    variants = ["a 1", "Z 9", *(f"M {n}" for n in range(98))]
    (folder := tmp_path / "fgvc-aircraft-2013b" / "data").mkdir(parents=True)
    (folder / "images_variant_trainval.txt").write_text(
        "".join(f"{n:07} {v}\n" for n, v in enumerate(variants))
    )
    dataset = load_dataset("aircraft", tmp_path)
    assert (dataset.labels[:2].tolist(), dataset.class_names[-1]) == ([99, 98], "a 1")
    assert dataset.items.paths[1] == str(folder / "images" / "0000001.jpg")


def test_herbarium_class_ids_follow_the_string_order(tmp_path):
    write_folders(tmp_path / "small-train", map(str, range(683)))
    dataset = load_dataset("herbarium19", tmp_path)
    assert dataset.class_names[:4] == ["0", "1", "10", "100"]
    assert names_of(dataset)[:4] == ["a10.jpg", "a2.jpg", "b.JPEG", "a10.jpg"]


def test_imagenet100_is_the_same_from_all_folders_or_just_its_own(tmp_path):
    wnids, others = class_lists()["imagenet100"]["wnids"], [f"n9{n:07}" for n in range(900)]
    whole = write_folders(tmp_path / "whole" / "train", wnids + others).parent
    part = write_folders(tmp_path / "part" / "train", wnids)
    first, second = (make_split(load_dataset("imagenet100", root)) for root in (whole, part))
    assert (first.fingerprint, first.class_names) == (second.fingerprint, wnids)
    assert make_split(load_dataset("imagenet1k", whole)).num_known == 500
    with pytest.raises(GcdbenchError, match="lacks 100 of the 100 classes"):
        load_dataset("imagenet100", write_folders(tmp_path / "other", others[:100]))
    with pytest.raises(GcdbenchError, match="has 1000 classes, but this copy has images of 100"):
        load_dataset("imagenet1k", part)


@pytest.mark.parametrize(
    ("name", "hint"),
    [("scars", "devkit"), ("imagenet100", "image-net.org"), ("herbarium19", "terms.*kaggle.com")],
)
def test_data_that_cannot_be_downloaded_says_what_to_get(name, hint):
    with pytest.raises(GcdbenchError, match=f"{hint}.*--data DIR"):
        load_dataset(name)


def test_data_sets_side_by_side_are_each_found(tmp_path, monkeypatch):
    root, wnids = tmp_path / "data", class_lists()["imagenet100"]["wnids"]
    write_folders(root / "imagenet" / "train", wnids)
    write_folders(root / "a-subset" / "train", wnids[:10])
    write_folders(root / "a-shop", ["train/shoes", "meta"])
    write_cub(root / "birds")
    (root / "a-shop" / "train_test_split.txt").touch()
    (folder := root / "cifar-100-python").mkdir()
    batch = {"data": np.zeros((100, 3072), np.uint8), "fine_labels": list(range(100))}
    for name, content in (("train", batch), ("meta", {"fine_label_names": ["x"] * 100})):
        (folder / name).write_bytes(pickled := pickle.dumps(content))
        monkeypatch.setitem(cifar.OFFICIAL_MD5, name, hashlib.md5(pickled).hexdigest())
    for name, column in (("a-shop", "price"), ("hub-cifar10", "label")):
        (root / name).mkdir(exist_ok=True)
        table = pa.table({"img": [{"bytes": b""}] * 10, column: range(10)})
        pq.write_table(table, root / name / "train-0.parquet")
    sizes = {"imagenet100": 300, "cifar100": 100, "cifar10": 10, "cub": 400}
    assert {name: len(load_dataset(name, root)) for name in sizes} == sizes
