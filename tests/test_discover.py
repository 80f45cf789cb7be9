import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file

import gcdbench
from gcdbench.discovery.model import NONE, Model

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 220),
    "pale": (230, 230, 120),
}
DISCOVER = "discover wild --labels labels.csv --out out --backbone random-tiny"
BY_EXAMPLES = DISCOVER.replace("labels.csv", "examples")
LABELS = [
    (f"{colour}/{colour}{n}.png", label)
    for colour, label in (("red", "007"), ("green", "Yew"))
    for n in range(4)
]
STORED_MODEL = Path(__file__).with_name("stored_model")


def write_colours(root, count, seed=0):
    rng = np.random.default_rng(seed)
    for colour, rgb in COLOURS.items():
        (root / colour).mkdir(parents=True)
        for n in range(count):
            pixels = rng.normal(rgb, 25, (16, 16, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / colour / f"{colour}{n}.png")
    return root


def write_labels(rows=LABELS, header="file,label\n", line="{},{}\n"):
    Path("labels.csv").write_bytes((header + "".join(line.format(*row) for row in rows)).encode())


def groups_by_colour(text):
    found = {}
    for row in csv.DictReader(io.StringIO(text)):
        found.setdefault(row["file"].partition("/")[0], set()).add(row["group"])
    return found


def table(folder="out", name="groups.csv"):
    return Path(folder, name).read_text("utf-8")


@pytest.fixture(autouse=True)
def wild(tmp_path, isolated):
    write_labels()
    return write_colours(tmp_path / "wild", 16)


@pytest.mark.parametrize("labels", [LABELS, LABELS[::4]], ids=["four each", "one each"])
def test_known_classes_keep_their_names_and_new_ones_are_found(cli, wild, labels):
    write_labels(labels)
    before = {path: path.read_bytes() for path in wild.rglob("*.png")}
    assert cli(DISCOVER).status == 0
    found = groups_by_colour(table())
    assert (found["red"], found["green"]) == ({"007"}, {"Yew"})
    assert sorted([*found["blue"], *found["pale"]]) == ["new-1", "new-2"]
    assert {path: path.read_bytes() for path in wild.rglob("*.*")} == before


def test_predict_places_new_photos_and_repeats_itself_on_old_ones(cli, tmp_path):
    cli(DISCOVER)
    write_colours(tmp_path / "more", 3, seed=1)
    shutil.rmtree(tmp_path / "cache")
    assert cli("predict out wild").out == table()
    shutil.rmtree(tmp_path / "wild")
    assert groups_by_colour(cli("predict out more").out) == groups_by_colour(table())
    [row] = gcdbench.predict("out", "more/red/red0.png")
    assert (row.file, row.group, row.kind) == ("red0.png", "007", "known")


def test_predict_puts_a_kind_never_seen_in_no_group(cli, tmp_path):
    cli(DISCOVER)
    write_colours(tmp_path / "more", 1, seed=1)
    Image.new("RGB", (16, 16), (128, 128, 128)).save("more/grey.png")
    rows = {row.file: row[1:] for row in gcdbench.predict("out", "more")}
    assert rows.pop("grey.png") == ("none of these", 0, "none")
    assert "none" not in {kind for _, _, kind in rows.values()}


def test_a_stored_model_of_format_1_opens(cli):
    assert groups_by_colour(cli("predict", STORED_MODEL, "wild").out)["red"] == {"007"}


def test_a_stored_model_of_format_2_opens():
    """By features, since another torch draws other random weights, whose photos it would refuse."""
    model = Model.load(STORED_MODEL / "format-2")
    assert model.about.groups == ["007", "Yew", "new-1", "new-2"]
    features = model.mean + torch.cat([model.centres, torch.zeros_like(model.centres[:1])])
    assert model.place(features, torch.arange(5)).groups.tolist() == [0, 1, 2, 3, NONE]


def test_a_newer_or_damaged_model_is_named(cli, tmp_path):
    (tmp_path / "out").mkdir()
    assert "no model.safetensors" in cli("predict out wild").err
    save_file(
        load_file(STORED_MODEL / "model.safetensors"),
        "out/model.safetensors",
        {"gcdbench": '{"format": 3}'},
    )
    assert "newer gcdbench" in cli("predict out wild").err
    Path("out/model.safetensors").write_bytes(b"\x80\x04pickle")
    assert "damaged" in cli("predict out wild").err


def test_an_earlier_output_is_moved_aside(cli):
    cli(DISCOVER)
    first = table()
    write_labels([*LABELS, ("blue/blue0.png", "new-1")])
    assert "earlier-1" in cli(f"{DISCOVER} --k 4").err
    assert table("out/earlier-1") == first
    assert groups_by_colour(table())["pale"] == {"new-2"}


@pytest.mark.parametrize(
    ("rows", "form"),
    [
        (
            LABELS,
            {"header": "\ufeffSurvey\r\n\r\n Label ;FILENAME\r\n", "line": " {1} ; {0} \r\n;\r\n"},
        ),
        ([("C:\\Users\\me\\wild\\" + f.replace("/", "\\").upper(), y) for f, y in LABELS], {}),
        ([(file.partition("/")[2], label) for file, label in LABELS], {}),
        ([*LABELS[::-1], LABELS[0], ("blue/blue0.png", "")], {"line": "./{},{}\n"}),
    ],
    ids=["spreadsheet", "windows", "names only", "repeats and blanks"],
)
def test_labels_as_people_save_them_give_the_clean_result(cli, rows, form):
    cli(DISCOVER)
    write_labels(rows, **form)
    assert cli(DISCOVER).status == 0
    assert table() == table("out/earlier-1")


def test_example_folders_label_their_copies(cli, wild, tmp_path):
    cli(DISCOVER)
    for number, (file, label) in enumerate(LABELS):
        (tmp_path / "examples" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(wild / file, tmp_path / "examples" / label / f"{number}.png")
    cli(BY_EXAMPLES)
    assert table() == table("out/earlier-1")
    shutil.copytree(
        write_colours(tmp_path / "others", 2, seed=1) / "blue", tmp_path / "examples" / "sky"
    )
    cli(f"{BY_EXAMPLES} --k 4")
    assert groups_by_colour(table())["blue"] == {"sky"}


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (("red/gone.png", "x"), "line 10: 'red/gone.png' is not in wild"),
        (("green/red9.png", "x"), "is not in wild"),
        (("red9.png", "x"), "could be blue/red9.png or red/red9.png"),
        (("red/red0.png", "x"), "labelled both '007' and 'x'"),
        (("green/green9.png", "yew"), "both 'Yew' and 'yew'"),
        (("green/green9.png", "Yew."), "both 'Yew' and 'Yew.'"),
        (("green/green9.png", "\uff39ew"), "Spell one class one way"),
        (("green/green9.png", "Yew\u200b"), "Spell one class one way"),
    ],
)
def test_faulty_labels_are_refused_before_any_work(cli, wild, tmp_path, extra, cause):
    shutil.copy(wild / "blue/blue0.png", wild / "blue/red9.png")
    write_labels([*LABELS, extra])
    outcome = cli(DISCOVER)
    assert (outcome.status, cause in outcome.err) == (1, True)
    assert not (tmp_path / "cache" / "features").exists()


def test_unreadable_photos_are_skipped_and_names_stay_text(cli, wild):
    (wild / "red" / "red0.png").write_text("broken")
    (wild / "blue" / "blue0.png").rename(wild / "=cmd.png")
    write_labels([*LABELS, ("'=cmd.png", "<b>=sky</b>")])
    outcome = cli(DISCOVER)
    assert (outcome.status, "red0.png" in outcome.err) == (0, True)
    assert "'=cmd.png,<b>=sky</b>,1.0,labelled" in table()
    assert len(table().splitlines()) == 64
    page = Path("out/groups.html").read_text("utf-8")
    assert "<b>=sky" not in page


@pytest.mark.parametrize("seed", [-1, 2**32, 2**64])
def test_a_seed_out_of_range_is_refused(cli, seed):
    assert "--seed must be from 0 to 4294967295" in cli(f"{DISCOVER} --seed {seed}").err


def test_names_that_are_not_utf8_stay_apart_and_can_be_labelled(cli, wild, tmp_path):
    (wild / "blue/blue0.png").rename(wild / os.fsdecode(b"caf\xe9.png"))
    (wild / "pale/pale0.png").rename(wild / os.fsdecode(b"caf\xe8.png"))
    write_labels([*LABELS, ("caf%E9.png", "sky")])
    out = os.fsdecode(b"r\xe9sultat")
    assert cli(f"{DISCOVER} --out {out}").status == 0
    assert "caf%E9.png,sky,1.0,labelled" in table(out)
    assert "caf%E8.png,new-" in table(out)
    assert cli(f"predict {out} wild").out == table(out)
    shutil.copytree(wild / "red", tmp_path / "examples" / "train" / os.fsdecode(b"ros\xe9"))
    shutil.copytree(wild / "pale", tmp_path / "examples" / "val" / "pale")
    assert cli(BY_EXAMPLES).status == 0
    assert groups_by_colour(table())["red"] == {"ros%E9"}
    assert table().count(",labelled") == 16


def test_the_frames_of_a_burst_share_a_group_and_a_label(cli, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "trap").mkdir()
    for kind, look in enumerate(rng.integers(40, 216, (4, 4, 4, 3))):
        for scene in range(20):
            pixels = rng.normal(look, 25).repeat(8, 0).repeat(8, 1)
            for frame in range(3):
                noisy = rng.normal(pixels, 4).clip(0, 255).astype(np.uint8)
                Image.fromarray(noisy).save(f"trap/{kind}_{scene}_{frame}.png")
    write_labels([(f"{kind}_{scene}_0.png", "AB"[kind]) for kind in (0, 1) for scene in range(4)])
    rows = gcdbench.discover("trap", "labels.csv", "out", backbone="random-tiny")
    assert 3 <= len({row.group for row in rows}) <= 6
    assert len({(row.file[:-6], row.group) for row in rows}) == 80
    assert {row[1:] for row in rows if row.file[:4] == "0_0_"} == {
        ("A", 1, "labelled"),
        ("A", 0.99, "known"),
    }


def test_the_photos_to_label_next_make_a_labels_file(cli):
    cli(DISCOVER)
    rows = list(csv.reader(io.StringIO(table(name="label-next.csv"))))[1:]
    assert sorted(tuple(row) for row in rows if row[1]) == sorted(LABELS)
    asked = next(file for file, label in rows if file.startswith("blue") and not label)
    text = table(name="label-next.csv").replace(f"{asked},", f"{asked},sky")
    Path("out/label-next.csv").write_text(text)
    assert cli(DISCOVER.replace("labels.csv", "out/label-next.csv")).status == 0
    found = groups_by_colour(table())
    assert (found["blue"], found["red"]) == ({"sky"}, {"007"})
    assert table("out/earlier-1", "label-next.csv") == text


@pytest.mark.parametrize("edited", ["out/groups.csv", "out/mine.csv", "mine.csv"])
def test_a_correction_in_the_table_holds_however_often_it_is_given(cli, edited):
    cli(DISCOVER)
    Path(edited).write_text(table().replace("red/red9.png,007", "red/red9.png,Yew"))
    for _ in range(2):
        assert cli(DISCOVER.replace("labels.csv", edited)).status == 0
        assert "red/red9.png,Yew,1.0,labelled" in table()
        assert table().count(",labelled") == len(LABELS) + 1


def test_a_collection_that_is_all_labelled_still_gives_a_model(cli, wild):
    write_labels([(path.name, path.parent.name) for path in wild.rglob("*.png")])
    assert cli(DISCOVER).status == 0
    assert table().count(",labelled") == 64
    assert groups_by_colour(cli("predict out wild").out) == {name: {name} for name in COLOURS}


def test_suggested_names_come_from_the_list_and_never_become_labels(cli):
    cli(DISCOVER)
    Path("names.txt").write_text("St. John's wort.\n\n=otter\n")
    assert cli(f"{DISCOVER} --names names.txt").status == 0
    assert table() == table("out/earlier-1")
    heading, *rows = csv.reader(io.StringIO(table(name="suggested-names.csv")))
    assert heading == ["group", "model-made suggestion"]
    assert sorted(rows) == [
        [group, name] for group in ("new-1", "new-2") for name in ("'=otter", "St. John's wort.")
    ]
    Path("names.txt").write_text("\n")
    assert "holds no name" in cli(f"{DISCOVER} --names names.txt").err
    assert "--names: there is no file" in cli(f"{DISCOVER} --names gone.txt").err
