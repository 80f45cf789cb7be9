"""Class folders below, above and among other folders."""

from pathlib import Path

import pytest

from gcdbench import GcdbenchError
from gcdbench.data.catalogue import load_dataset
from gcdbench.data.class_folders import find_classes
from helpers import write_photos


def classes_of(folders):
    """Each word is a folder, which gets one image each time that it is named."""
    for number, folder in enumerate(folders.split()):
        Path("root", folder).mkdir(parents=True, exist_ok=True)
        Path("root", folder, f"{number}.png").touch()
    found = find_classes(Path("root"))
    return " ".join(
        f"{name}:{','.join(Path(path).stem for path in paths)}" for name, paths in found.items()
    )


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("train/a train/b val/a val/b test/c", "a:0 b:1"),
        ("Training/a Training/b Testing/a", "a:0 b:1"),
        ("TRAIN_SET/a TRAIN_SET/b validation-images/a", "a:0 b:1"),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/a seg_pred", "a:0 b:1"),
        ("train2017/a train2017/b val2017/a docs", "a:0 b:1"),
        ("train/a train/b test", "a:0 b:1"),
        ("train/a/images train/b/images val/images", "a:0 b:1"),
        ("train/a train/b", "a:0 b:1"),
        ("test/a test/b", "a:0 b:1"),
        ("x/y/train/a x/y/train/b x/y/val/a x", "a:0 b:1"),
        ("images/a images/b images .", "a:0 b:1"),
        ("a/train b/train a/test b/val c/test", "a:0 b:1"),
        ("a/train b/train", "a:0 b:1"),
        ("x/a/train x/b/train x/a/test", "a:0 b:1"),
        ("animals/cat animals/dog plants/oak", "cat:0 dog:1 oak:2"),
        ("a b/b c/images", "a:0 b:1 c:2"),
        ("a a/more a b", "a:0,2,1 b:3"),
        ("bus train", "bus:0 train:1"),
        ("bullet_train bus test_tube", "bullet_train:0 bus:1 test_tube:2"),
        ("train/bus train/train test/bus", "bus:0 train:1"),
        ("a b a/@eaDir/1.png @eaDir #recycle/a $RECYCLE.BIN __MACOSX/a @Recycle", "a:0 b:1"),
        ("Recycled Trash", "Recycled:0 Trash:1"),
    ],
)
def test_the_folders_that_hold_the_images_are_the_classes(folders, classes):
    assert classes_of(folders) == classes


@pytest.mark.parametrize(
    "folders",
    [
        "train test",
        "val/a val/b test/a test/b",
        "train/a train/b trainval/a val/a",
        "north/a north/b south/a south/b",
        "a birds/b birds/c",
        "a b test/a test/b",
        "train/a train/b extra/c extra/d",
        "a/train a/test b",
        "a/train a/test b/x b/y",
        "a a a/val b",
        "north/train/a north/train/b north/val/a south/train/a south/val/a",
        "a/2021 a/2022 b/2023-05-01",
    ],
)
def test_an_unclear_layout_is_refused_with_the_level_to_give(folders):
    with pytest.raises(GcdbenchError, match="Give the folder whose subfolders are the classes"):
        classes_of(folders)


def test_a_root_of_splits_is_its_training_folder_with_a_notice(tmp_path, capsys):
    train = write_photos(tmp_path / "data" / "train")
    write_photos(tmp_path / "data" / "val")
    assert load_dataset("data").fingerprint == load_dataset(train).fingerprint
    assert "not the 60 images in val" in capsys.readouterr().err
