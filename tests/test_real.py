"""With real weights, which are downloaded, and real data. Run them with `pytest -m real`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch

import gcdbench
from gcdbench.backbones.catalogue import BACKBONES
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.names import find_backbone
from gcdbench.backbones.network import PIXELS
from gcdbench.backbones.text import TextEncoder
from gcdbench.backbones.token_store import TokenStore
from gcdbench.backbones.trunk import Trunk
from gcdbench.backbones.views import Views
from gcdbench.data.catalogue import load_dataset
from gcdbench.data.corpora import open_corpus
from gcdbench_splits import cifar100_development_part, fingerprints
from helpers import CPU, ROOT

pytestmark = pytest.mark.real
DATA = Path(os.environ.get("GCDBENCH_TEST_DATA", "missing")).resolve()
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="GCDBENCH_TEST_DATA is not set")
COPIES = {
    "cifar100": DATA / "cifar100",
    "cub": DATA / "metadata/cub",
    "scars": DATA / "metadata/scars",
}


@pytest.mark.parametrize("name", ["dino", "clip", "dinov2", "dinov2-reg", "dinov2-small"])
@torch.no_grad()
def test_features_equal_those_of_the_plain_model(name):
    digits, views = load_dataset("digits"), Views.centred(np.arange(2))
    store = TokenStore(
        Trunk(BACKBONES[name], 224, CPU), ImageSet(digits.items.load, digits.keys[:2])
    )
    if name == "clip":
        model = open_clip.create_model("ViT-B-16-quickgelu", pretrained="openai").visual
    else:
        model = timm.create_model(
            BACKBONES[name].timm_name, pretrained=True, num_classes=0, img_size=224
        )
    expected = model.eval()(store.tokens(views, PIXELS))
    assert store.trunk.shape.foldable
    assert (store.features() - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("hf-hub:timm/vit_base_patch16_224.dino", "dino"),
        ("vit_base_patch16_clip_224.openai", "clip"),
    ],
)
def test_other_names_for_the_same_weights_give_the_same_features(name, twin):
    digits = load_dataset("digits")
    images, backbones = (
        ImageSet(digits.items.load, digits.keys[:2]),
        (find_backbone(name), BACKBONES[twin]),
    )
    ours, expected = (TokenStore(Trunk(each, 224, CPU), images) for each in backbones)
    head = expected.trunk.model.head if twin == "clip" and not backbones[0].text_model else None
    found = head(ours.features()) if head else ours.features()
    torch.testing.assert_close(found, expected.features(), atol=1e-3, rtol=0)


@torch.no_grad()
def test_caption_vectors_equal_open_clips():
    texts = ["a dog", "two women waiting at a bench", "word " * 200]
    model = open_clip.create_model("ViT-B-16-quickgelu", pretrained="openai").eval()
    expected = model.encode_text(open_clip.tokenize(texts), normalize=True)
    torch.testing.assert_close(
        TextEncoder(BACKBONES["clip"], CPU).encode(texts), expected, atol=1e-5, rtol=0
    )


def test_training_on_digits_beats_chance_by_far():
    results = gcdbench.run("ss-kmeans,simgcd,cms", "digits", preset="quick")
    assert all(result.metrics.standard.all > 45 for result in results)
    assert all(r.curve[-1].loss < r.curve[0].loss for r in results if r.curve)


@needs_data
@pytest.mark.parametrize(
    ("name", "protocol", "sizes", "first", "total"),
    [
        ("cifar100", "standard", (20_000, 30_000), [0, 3, 4, 8, 9], 499_515_527),
        ("cifar100", "fewshot", (250, 49_750), [282, 459, 580, 658, 1148], 6_652_619),
        ("cub", "standard", (1_498, 4_496), [1, 4, 5, 6, 9], 4_561_112),
        ("scars", "standard", (2_000, 6_144), [3, 4, 7, 8, 11], 8_193_408),
    ],
)
def test_splits_equal_the_official_ones(name, protocol, sizes, first, total):
    split = gcdbench.split(name, protocol=protocol, data=COPIES[name])
    assert (split.dataset.name, len(split.labelled), len(split.unlabelled)) == (name, *sizes)
    assert (split.labelled[:5].tolist(), split.labelled.sum()) == (first, total)


@needs_data
@pytest.mark.parametrize("protocol", ["standard", "fewshot", "ncd", "longtail"])
def test_stored_fingerprints_and_the_development_part(protocol):
    for name, copy in COPIES.items():
        assert (
            gcdbench.split(name, protocol=protocol, data=copy).fingerprint
            == fingerprints()[name][protocol]
        )
    quick = gcdbench.split("cifar100", protocol=protocol, preset="quick", data=COPIES["cifar100"])
    assert set(quick.indices) <= set(cifar100_development_part())


@needs_data
def test_real_caption_files():
    assert next(iter(open_corpus(str(DATA / "captions/cc3m-sample.tsv")))).startswith(
        "author : a life"
    )
    assert len(open_corpus(str(DATA / "captions/coco-sample.json"))) == 5


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tutorial_runs_as_written():
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.S
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", "".join(blocks)],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert all(
        text in done.stdout for text in ("95% interval", "A stroke goes", "scores are the same")
    )
    assert "chosen among 3" in Path("main.tex").read_text("utf-8")
    assert Path("paper.pdf").read_bytes().startswith(b"%PDF")
