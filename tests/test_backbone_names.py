"""Weights from a file, or from a repository of the hub."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import gcdbench
from gcdbench.backbones import weights
from gcdbench.backbones.names import find_backbone
from helpers import tiny_store

SHAPE = {"depth": 2, "embed_dim": 24, "num_heads": 2, "patch_size": 8, "img_size": 16}


def features(backbone, **options):
    [result] = gcdbench.run("kmeans", "photos", backbone=backbone, precision="fp32", **options)
    return result, gcdbench.load_model(result).embed("photos")


def test_a_weight_file_is_named_by_its_digest_and_never_by_its_place(cli, photos, tmp_path):
    state = tiny_store().trunk.model.state_dict()
    save_file(state, "mine.safetensors")
    (first, own), (_, built_in) = features(tmp_path / "mine.safetensors"), features("random-tiny")
    np.testing.assert_array_equal(own, built_in)
    assert first.run.backbone.name == f"mine@{first.run.backbone.sha256[:6]}"
    assert str(tmp_path) not in first.model_dump_json()
    assert features("random-tiny:mine.safetensors")[0].run == first.run

    shutil.copy("mine.safetensors", "kept.safetensors")
    save_file(state | {"cls_token": torch.randn(1, 1, 32)}, "mine.safetensors")
    second, changed = features("mine.safetensors")
    assert (second.run.id != first.run.id, np.allclose(changed, own, atol=1e-2)) == (True, False)
    path = first.run.path(Path("results"))
    assert "not those of this run" in cli("predict", path, photos).err
    assert cli("predict", path, photos, "--backbone", "kept.safetensors").status == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.safetensors", "there is no file gone"),
        ("odd.safetensors", "Say which model"),
        ("random-tiny:odd.safetensors", "do not fit"),
        ("pickled.pth", "can run code"),
    ],
)
def test_a_file_that_cannot_serve_is_refused(cli, photos, name, cause):
    save_file({"x": torch.zeros(1)}, "odd.safetensors")
    torch.save({}, "pickled.pth")
    outcome = cli(f"run --dataset photos --methods kmeans --backbone {name}")
    assert (outcome.status, cause in outcome.err) == (1, True)


def test_a_hub_model_is_built_as_its_config_says(photos, monkeypatch, tmp_path):
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0, **SHAPE).eval()
    pixels = {"mean": [0.1, 0.2, 0.3], "std": [0.9, 0.8, 0.7]}
    config = {"architecture": "vit_tiny_patch16_224", "model_args": SHAPE, "pretrained_cfg": pixels}
    Path("config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), "model.safetensors")
    monkeypatch.setattr(weights, "hf_hub_download", lambda _, file, **__: tmp_path / file)
    picture = np.full((16, 16, 3), 255, np.uint8)
    white = ((1 - torch.tensor(pixels["mean"])) / torch.tensor(pixels["std"]))[None, :, None, None]
    expected = torch.nn.functional.normalize(model(white.expand(1, 3, 16, 16))).detach()
    for name in ("hf-hub:lab/model", "model.safetensors"):
        result, _ = features(name, resolution=16)
        np.testing.assert_allclose(gcdbench.load_model(result).embed(picture), expected, atol=2e-3)


def test_timms_own_repositories_are_its_usual_names():
    for name in ("vit_small_patch16_224.dino", "vit_base_patch16_clip_224.openai"):
        assert find_backbone(f"hf-hub:timm/{name}") == find_backbone(name)
