"""Labels as other programs write them, in tables and in feature files."""

from pathlib import Path

import numpy as np
import pytest

from gcdbench import GcdbenchError
from gcdbench.data.catalogue import load_dataset
from gcdbench.discovery import name_index
from gcdbench.discovery.labels import read_labels
from gcdbench.discovery.photos import Photos
from helpers import write_image

MARKS = ["", " ", "NA", "nan", "NaN", "<NA>", "None", "NULL", "-1", "-1.0", "-100", "#N/A", "#REF!"]
UNCLEAR = [["a", "none"], ["a", "?"], ["1", "-1"], ["-2", "-1"], ["1.1", "1.10"], ["1", "1.000"]]


def labels_in(text):
    for number in range(5):
        write_image(Path("wild", f"{number}.jpg"), (50 * number, 0, 0))
    Path("labels.csv").write_text(text)
    return [y for _, y in read_labels([Path("labels.csv")], Photos.read(Path("wild"))).values()]


def from_table(labels):
    return labels_in("file;label\n" + "".join(f"{n}.jpg;{y}\n" for n, y in enumerate(labels)))


def from_arrays(labels):
    np.savez("f.npz", features=np.eye(len(labels)), labels=labels)
    dataset = load_dataset("f.npz")
    return [dataset.class_names[at] for at in dataset.labels]


def from_bytes(labels):
    return from_arrays([label.encode() for label in labels])


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_for_no_label_is_never_a_class(mark):
    assert from_table(["0", "1", mark]) == ["0", "1"]
    for read in (from_arrays, from_bytes):
        with pytest.raises(GcdbenchError, match=r"row 2 has the label .* means unlabelled"):
            read(["0", "1", mark])


@pytest.mark.parametrize(
    "labels",
    [[0, 1, -100], [0, 1, -1.0], [0, 1, np.nan], [0, 1, -(2**31)], np.array([0, 1, 255], "u1")],
)
def test_a_number_for_no_label_is_never_a_class(labels):
    with pytest.raises(GcdbenchError, match="row 2 has the label"):
        from_arrays(labels)


@pytest.mark.parametrize("read", [from_table, from_arrays, from_bytes])
def test_one_number_is_one_class_and_007_is_a_name(read):
    assert read(["7.0", "7", "7.000e+00", "7,00", "007"]) == ["7", "7", "7", "7", "007"]


@pytest.mark.parametrize("labels", UNCLEAR)
def test_an_ambiguous_label_is_refused_with_its_place(labels):
    with pytest.raises(GcdbenchError, match=r"line 3: .*may be"):
        from_table(labels)
    with pytest.raises(GcdbenchError, match=r"row 1: .*may be"):
        from_arrays(labels)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('file,label\n0.jpg,a\n1.jpg,"a\n2.jpg,b\n', 3),
        ('file,label\n0.jpg,a\n1.jpg,"a', 3),
        ('file,label\n0.jpg,"a\n1.jpg,a\n2.jpg,b"\n3.jpg,b\n', 2),
        ('file,label\n"0.jpg,a\n"1.jpg,a\n', 2),
        ('"file","label"\n"0.jpg","a\n"1.jpg","a"\n', 2),
        ('file;label;note\n0.jpg;a;"\n1.jpg;a;"\n2.jpg;b;\n', 2),
        ('note,file,label\n"x,0.jpg,a\ny",1.jpg,a\n', 2),
        ('file,label,"note\n0.jpg,a,x"\n1.jpg,a,\n', 1),
        ('"My labels\nfile,label\n0.jpg,a\n', 1),
        pytest.param('file,label\n0.jpg,"a\n' + "1.jpg,a\n" * 20_000, 2, id="long"),
    ],
)
def test_a_stray_quote_is_refused_with_its_line(text, line):
    with pytest.raises(GcdbenchError, match=f"line {line}: a quote"):
        labels_in(text)


def test_a_note_may_have_several_lines_and_a_label_an_inch_mark():
    text = 'file,label,note\n0.jpg,2" nail,"bent,\nrusty, old, like\n1.jpg"\n1.jpg,3" nail,\n'
    assert labels_in(text) == ['2" nail', '3" nail']


def test_names_that_repeat_across_folders_are_each_looked_at_once(monkeypatch):
    names, seen, parts = [f"{n}/a.jpg" for n in range(500)], [], name_index._parts
    monkeypatch.setattr(name_index, "_parts", lambda path: seen.append(path) or parts(path))
    index = name_index.NameIndex(names)
    assert all(index.closest(f"C:\\wild\\{name.upper()}").names == [name] for name in names)
    assert len(seen) == 2 * len(names)
