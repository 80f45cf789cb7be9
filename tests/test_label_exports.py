"""Other programs' exports, and our own table, as labels."""

import csv
import json
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest

from gcdbench import GcdbenchError
from gcdbench.discovery.labels import read_labels
from gcdbench.discovery.photos import Photos
from helpers import write_image

ODD = "north/café (1) #2+.jpg"
NAMES = ["north/IMG_1.JPG", "south/IMG_1.JPG", ODD, "south/b.jpg", "c.jpg"]
LABELS = {"north/IMG_1.JPG": "Fox", "south/IMG_1.JPG": "Roe deer", ODD: "Fox"}
STUDIO = ["annotation_id", "annotator", "created_at", "id", "image", "lead_time"]


@pytest.fixture(autouse=True)
def wild(isolated):
    for number, name in enumerate(NAMES):
        write_image(Path("wild", name), (50 * number, 0, 0))


def table(header, rows, name="labels.csv"):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [header.split(",") if isinstance(header, str) else header, *rows]
        )
    return Path(name)


def read(*sources, root="wild", **options):
    found = read_labels(sources, Photos.read(Path(root)), **options)
    return {Path(path).relative_to(root).as_posix(): label for path, label in found.values()}


def windows(path):
    return path.replace("/", "\\")


# A header, and the row for a folder, a file's name and a label.
EXPORTS = {
    "local files": (
        [*STUDIO, "sentiment"],
        lambda d, f, y: [1, 1, "", 1, f"/data/local-files/?d={quote(f'wild/{d}/{f}')}", 2.5, y],
    ),
    "boxes": (
        [*STUDIO, "label"],
        lambda d, f, y: [
            *(1, 1, "", 1, f"s3://bucket/wild/{d}/{f}", 2.5),
            json.dumps([{"x": x, "rectanglelabels": [y]} for x in (1, 2)]),
        ],
    ),
    "choices": ("image,choice", lambda d, f, y: [f"{d}/{f}", json.dumps({"choices": [y]})]),
    "taxonomy": ("image,choice", lambda d, f, y: [f"{d}/{f}", [{"taxonomy": [["Mammal", y]]}]]),
    "file address": ("uri,Tag", lambda d, f, y: [f"file:///C:/wild/{quote(f'{d}/{f}')}", y]),
    "web": ("Image URL,Classes", lambda d, f, y: [f"https://h/{quote(f'{d}/{f}')}?k=a/b", [y]]),
    "escaped": ("Bild,label", lambda d, f, y: [quote(f"{d}/{f}", safe=""), y]),
    "timelapse": (
        "RootFolder,File,RelativePath,DateTime,DeleteFlag,Tierart,Count",
        lambda d, f, y: ["wild", f, d, "2024-05-01 21:30:00", "false", y, 1],
    ),
    "camtrapR": (
        ",Station,Species,Directory,FileName",
        lambda d, f, y: [1, "A", y, windows(f"D:/wild/{d}/"), f],
    ),
    "exiftool": (
        "SourceFile,FileName,Directory,Subject,XMP-lr:HierarchicalSubject",
        lambda d, f, y: [f"./{d}/{f}", f, d, f"Mammal, {y}", f"Mammal, Mammal|{y}"],
    ),
    "digiKam": ("SourceFile,TagsList", lambda d, f, y: [f"{d}/{f}", f"Species/{y}"]),
    "lightroom": ("Path,File Name,Keywords,Label", lambda d, f, y: [f"/me/wild/{d}", f, y, ""]),
    "wildlife insights": (
        "filename,location,class,genus,species,common_name",
        lambda d, f, y: [f"{d}/{f}", "gs://b/9f.jpg", "Mammalia", "G", "vulgaris", y],
    ),
    "via": (
        "#filename,file_attributes,region_attributes",
        lambda d, f, y: [f"{d}/{f}", json.dumps({"species": {y: True}}), "{}"],
    ),
    "no suffix": ("image_id,label", lambda d, f, y: [f"{d}/{f[:-4]}", y]),
    "raw beside jpeg": ("file,label", lambda d, f, y: [f"{d}/{f[:-4]}.CR3", y]),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_label_of_an_export_reaches_its_photo(tool):
    header, row = EXPORTS[tool]
    assert read(table(header, [row(*name.split("/"), y) for name, y in LABELS.items()])) == LABELS


def test_an_upload_has_lost_its_folder_and_some_of_its_name():
    upload = "/data/upload/3/1a2b3c4d-{}".format
    rows = [(upload("caf%C3%A9_1_2.jpg"), "Fox"), (upload("c.jpg"), "Hare"), (upload("x.jpg"), "")]
    assert read(table("image,choice", rows)) == {ODD: "Fox", "c.jpg": "Hare"}
    write_image(Path("wild/south/c.jpg"), "blue")
    with pytest.raises(GcdbenchError, match=r"line 3: .* could be c\.jpg or south/c\.jpg"):
        read(Path("labels.csv"))
    with pytest.raises(GcdbenchError, match="is not in wild"):
        read(table("file,label", [("20240501-b.jpg", "Fox")]))


def test_a_percent_sign_is_itself_in_a_path_and_an_escape_in_an_address():
    write_image(Path("wild/a b.jpg"), "blue")
    write_image(Path("wild/a%20b.jpg"), "green")
    rows = [("a%20b.jpg", "Fox"), ("file:///wild/a%20b.jpg", "Hare")]
    assert read(table("file,label", rows)) == {"a%20b.jpg": "Fox", "a b.jpg": "Hare"}


@pytest.mark.parametrize(
    ("root", "rows"),
    [
        ("wild/north", [("south/IMG_1.JPG", "Fox"), (ODD, "")]),
        ("wild/north", [("D:/east/IMG_1.JPG", "Fox"), ("D:/west/IMG_1.JPG", "")]),
        ("wild", [("south/c.jpg", "Fox")]),
    ],
)
def test_a_label_never_reaches_a_namesake_from_another_folder(root, rows):
    with pytest.raises(GcdbenchError, match=r"line 2: .* is not in wild"):
        read(table("file,label", rows), root=root)


def test_a_folder_of_another_name_is_mentioned(capsys):
    assert read(table("file,label", [("D:/card/c.jpg", "Fox")])) == {"c.jpg": "Fox"}
    assert "Taking 'D:/card/c.jpg' to mean wild/c.jpg" in capsys.readouterr().err


def test_options_name_the_columns_that_cannot_be_told():
    labels = table("Ort,Foto,Paar,Art,Notiz", [("south", "b.jpg", "c.jpg", "Fuchs", "nass")])
    with pytest.raises(GcdbenchError, match=r"'Art', 'Notiz' with --label-column"):
        read(labels)
    with pytest.raises(GcdbenchError, match=r"'Foto', 'Paar' with --file-column"):
        read(labels, label_column="art")
    with pytest.raises(GcdbenchError, match=r"no column 'Tier'\. Choose from"):
        read(labels, label_column="Tier")
    assert read(labels, file_column="Paar", label_column="art") == {"c.jpg": "Fuchs"}
    table("Ort,Foto,Art", [("south", "IMG_1.JPG", "Reh")])
    plain = table("file,label", [("c.jpg", "Fox")], "plain.csv")
    found = read(labels, plain, file_column="Ort/Foto", label_column="Art")
    assert found == {"south/IMG_1.JPG": "Reh", "c.jpg": "Fox"}


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("east", "DCIM/c.jpg"),
        ("D:\\wild\\east\\DCIM", "east/DCIM/c.jpg"),
        ("east", "east/DCIM/c.jpg"),
    ],
)
def test_a_folder_column_adds_what_the_path_lacks(folder, file):
    write_image(Path("wild/east/DCIM/c.jpg"), "blue")
    write_image(Path("wild/west/DCIM/c.jpg"), "green")
    assert read(table("folder,file,label", [(folder, file, "Fox")])) == {"east/DCIM/c.jpg": "Fox"}


def test_a_folder_column_is_dropped_only_on_request():
    labels = table("Directory,FileName,Species", [("D:/old", "b.jpg", "Fox")])
    with pytest.raises(GcdbenchError, match="--file-column"):
        read(labels)
    assert read(labels, file_column="FileName") == {"south/b.jpg": "Fox"}


@pytest.mark.parametrize("header", ["file,Keywords,Label", "file,species,category"])
def test_two_columns_of_labels_are_not_guessed_between(header):
    with pytest.raises(GcdbenchError, match="--label-column"):
        read(table(header, [("c.jpg", "Fox", "Red")]))


def test_several_classes_or_a_video_are_left_out_and_said(capsys):
    rows = [("c.jpg", "Fox; Hare"), ("b.jpg", '{"choices": ["Fox", "Hare"]}'), ("c.MP4", "Fox")]
    rows += [(NAMES[0], "Fox|young"), (NAMES[1], "Hare|young"), (ODD, "[unsure]")]
    found = read(table("file,keywords", rows))
    assert found == {NAMES[0]: "Fox/young", NAMES[1]: "Hare/young", ODD: "[unsure]"}
    said = capsys.readouterr().err
    assert "line 2: c.jpg has Fox and Hare" in said
    assert "line 4: 'c.MP4'" in said


def test_camtrap_dp_labels_photos_and_events():
    at = "2024-05-01T21:30:0{}Z".format
    header = "observationID,deploymentID,mediaID,eventStart,eventEnd,scientificName"
    rows = [(1, "A", "", at(0), at(2), "Fox"), (2, "A", "m1", "", "", "Roe deer")]
    rows += [(3, "A", "m4", "", "", "Fox"), (4, "A", "m4", "", "", "Hare")]
    observations = table(header, rows, "observations.csv")
    with pytest.raises(GcdbenchError, match=r"media\.csv beside it"):
        read(observations)
    media = table(
        "mediaID,deploymentID,timestamp,filePath,fileName,fileMediatype",
        [
            (f"m{n}", "A", at(n), name, name.rpartition("/")[2], "image/jpeg")
            for n, name in enumerate(NAMES)
        ],
        "media.csv",
    )
    assert read(observations) == read(media) == LABELS


def test_a_later_source_wins_and_an_empty_label_changes_nothing():
    first = table("file,label", [("b.jpg", "Fox"), ("c.jpg", "Fox")], "first.csv")
    second = table("file,label", [("b.jpg", "Hare"), ("c.jpg", "")], "second.csv")
    empty = table("file,label", [("b.jpg", "")], "empty.csv")
    assert read(first, second, empty) == {"south/b.jpg": "Hare", "c.jpg": "Fox"}
    assert read(second, first) == {"south/b.jpg": "Fox", "c.jpg": "Fox"}
    with pytest.raises(GcdbenchError, match="labels no photo"):
        read(empty)
    with pytest.raises(GcdbenchError, match="both 'fox' and 'Fox'"):
        read(first, table("file,label", [("b.jpg", "fox")]))


def own_table(rows):
    """Each row is a file, its kind, the model's group and the group in the table."""
    photos = Photos.read(Path("wild"))
    keys = dict(zip(photos.names, photos.images.content_keys().tolist(), strict=True))
    before = {keys[file]: was for file, _, was, _ in rows if file in keys}
    written = [(file, group, 0.9, kind) for file, kind, _, group in rows]
    return table("file,group,confidence,kind", written), lambda _: before


@pytest.mark.parametrize(
    ("kind", "was", "now", "with_model", "without"),
    [
        ("labelled", "Fox", "Fox", True, True),
        ("labelled", "new-1", "new-1", True, True),
        ("known", "Fox", "Fox", False, True),
        ("known", "Hare", "Fox", True, True),
        ("known", "Fox", "new-02", True, True),
        ("known", "Fox", "", False, False),
        ("new", "new-01", "new-01", False, False),
        ("new", "new-01", "Wren", True, True),
        ("new", "new-01", "new-02", True, False),
        ("none", "none of these", "none of these", False, False),
        ("none", "none of these", "Wren", True, True),
    ],
)
def test_our_own_table_gives_what_its_user_wrote(kind, was, now, with_model, without, capsys):
    rows = [("c.jpg", kind, was, now), (ODD, "labelled", "Fox", "Fox")]
    labels, earlier = own_table([*rows, ("deleted.jpg", "known", "Fox", "Fox")])
    assert read(labels, earlier=earlier).get("c.jpg") == (now if with_model else None)
    assert "no model" not in capsys.readouterr().err
    assert read(labels).get("c.jpg") == (now if without else None)
    assert ("no model" in capsys.readouterr().err) == (kind == "known" and without)


def test_a_correction_goes_before_the_untouched_row_of_a_copy():
    shutil.copy("wild/c.jpg", "wild/d.jpg")
    labels, earlier = own_table(
        [("c.jpg", "labelled", "Fox", "Fox"), ("d.jpg", "labelled", "Fox", "Hare")]
    )
    assert read(labels, earlier=earlier) == {"d.jpg": "Hare"}


def test_a_later_runs_model_hides_no_correction():
    labels, later = own_table([("c.jpg", "known", "Fox", "Fox"), (ODD, "new", "Wren", "Wren")])
    assert read(labels, earlier=later) == {"c.jpg": "Fox", ODD: "Wren"}
