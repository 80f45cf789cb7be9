"""A data set given as a CSV or parquet list."""

from pathlib import Path

import pandas as pd
import pytest

import gcdbench
from gcdbench.data.catalogue import load_dataset

TINY = {"backbone": "random-tiny"}


@pytest.fixture
def frame(photos):
    files = sorted(photos.glob("*/*.png"))
    return pd.DataFrame(
        {
            "file": [file.relative_to(photos.parent).as_posix() for file in files],
            "label": [file.parent.name for file in files],
            "labelled": [file.parent.name in "bf" and n % 10 < 4 for n, file in enumerate(files)],
            "split": ["test" if n % 10 > 7 else "train" for n in range(60)],
        }
    )


def split_of(frame, **how):
    frame.to_csv("list.csv", index=False, **how)
    split = gcdbench.split("list.csv")
    return split.fingerprint, split.dataset.fingerprint, split.class_names


def test_a_list_of_a_folder_is_that_folder(frame, photos):
    frame[["label", "file"]].to_parquet("list.parquet")
    folder = gcdbench.split(photos)
    assert split_of(frame[["file", "label"]]) == (
        folder.fingerprint,
        folder.dataset.fingerprint,
        folder.class_names,
    )
    assert load_dataset("list.parquet").fingerprint == folder.dataset.fingerprint


@pytest.mark.parametrize("name", ["list.csv", "list.parquet"])
def test_its_columns_fix_the_split_and_the_held_out_images(frame, name, cli):
    (frame.to_csv if name == "list.csv" else frame.to_parquet)(name)
    split = gcdbench.split(name)
    assert (split.class_names, split.num_known) == (list("bfacde"), 2)
    assert (split.labelled.tolist(), len(split.unlabelled)) == ([8, 9, 10, 11, 40, 41, 42, 43], 40)
    assert len(gcdbench.split(name, protocol="ncd").unlabelled) == 32
    [result] = gcdbench.run("ss-kmeans", name, test=True, **TINY)
    assert result.test.images == 12
    assert "standard protocol (labelled=as listed)" in cli("table").out
    gcdbench.export(result, "rows.csv")
    assert pd.read_csv("rows.csv").file[0] == "photos/a/00.png"


@pytest.mark.parametrize(
    ("change", "how"),
    [
        (lambda f: f, {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        (lambda f: f.rename(columns={"file": "Path", "labelled": " Labeled"}), {}),
        (lambda f: f.assign(file=f.file.str.replace("/", "\\")), {}),
        (lambda f: f.assign(file=[str(Path(p).absolute()) for p in f.file]), {}),
        (lambda f: f.assign(labelled=f.labelled.astype(float)), {"float_format": "%.2E"}),
        (lambda f: f.assign(labelled=f.labelled.map({True: "x", False: ""})), {}),
        (lambda f: f.assign(split=f.split.map({"train": "Training ", "test": "VAL"})), {}),
    ],
)
def test_a_list_as_people_save_it_gives_the_same_split(frame, change, how):
    assert split_of(change(frame), **how) == split_of(frame)


def test_numbers_as_labels_are_in_their_order_however_they_are_spelt(frame):
    numbers = frame.label.map(dict(zip("abcdef", [10, 2, 1, 30, 4, 5], strict=True)))
    spelt = [f"{n}.0" if row % 2 else str(n) for row, n in enumerate(numbers)]
    assert split_of(frame[["file"]].assign(label=spelt))[2] == ["1", "2", "4", "5", "10", "30"]


def test_files_are_found_from_data_and_the_run_remembers_that(frame, tmp_path):
    (tmp_path / "lists").mkdir()
    frame.to_csv("lists/list.csv")
    with pytest.raises(gcdbench.GcdbenchError, match=r"(?s)60 of 60 listed files.*--data"):
        gcdbench.split("lists/list.csv")
    [result] = gcdbench.run("kmeans", "lists/list.csv", data=".", **TINY)
    assert gcdbench.rerun(result).differences == []


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("label", "", "line 5 has no class"),
        ("label", "NA", "line 5 has no class"),
        ("label", "A", "both 'a' and 'A'"),
        ("file", "photos/a/../a/00.png", "line 5: .* is listed already"),
        ("file", "photos/a/gone.png", "1 of 60 listed files"),
        ("labelled", "maybe", "line 5: labelled is 'maybe'"),
        ("labelled", "", "line 5: labelled is ''"),
        ("split", "unlabelled", "line 5: split is 'unlabelled'"),
        ("split", "", "line 5: split is ''"),
    ],
)
def test_a_faulty_row_is_named(frame, column, value, cause):
    frame = frame.astype(str)
    frame.loc[3, column] = value
    with pytest.raises(gcdbench.GcdbenchError, match=cause):
        split_of(frame)


def test_a_curly_apostrophe_makes_no_second_class(frame):
    frame.loc[:1, "label"] = ["Ross's gull", "Ross\N{RIGHT SINGLE QUOTATION MARK}s gull"]
    with pytest.raises(gcdbench.GcdbenchError, match="Spell one class one way"):
        split_of(frame)


def test_other_faults_are_named(frame, cli):
    frame.to_csv("list.csv")
    assert "fixes its split" in cli("split --dataset list.csv --protocol fewshot").err
    frame.assign(labelled=0).to_csv("list.csv")
    assert "has 0 labelled" in cli("split --dataset list.csv").err
    frame[:0].to_csv("list.csv")
    assert "two classes, and has 0" in cli("split --dataset list.csv").err
    frame[["file"]].to_parquet("list.parquet")
    assert "needs the columns" in cli("split --dataset list.parquet").err
    Path("list.parquet").write_text("file,label")
    assert "is not a parquet list" in cli("split --dataset list.parquet").err
