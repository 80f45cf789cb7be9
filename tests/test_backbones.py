import copy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms as T

from gcdbench.backbones import encoder as encoder_module
from gcdbench.backbones.catalogue import BACKBONES, TINY, Backbone
from gcdbench.backbones.fold import can_fold
from gcdbench.backbones.loader import ImageSet, ViewLoader
from gcdbench.backbones.names import find_backbone, stored_backbone
from gcdbench.backbones.network import PIXELS, geometry
from gcdbench.backbones.tail import Tail, frozen_features
from gcdbench.backbones.token_store import TokenStore
from gcdbench.backbones.trunk import Trunk
from gcdbench.backbones.views import CENTRE, Alike
from gcdbench.plugin import CROP_AND_FLIP, Augment, Encoder, GcdbenchError, Tuning, Views
from gcdbench.runtime.compute import choose_compute
from gcdbench_methods.fsgcd import Adapter
from helpers import CPU, assert_same_loss_and_gradients, tiny_store

SHAPE = geometry(BACKBONES[TINY], 16)
SMALL = {
    "img_size": 16,
    "patch_size": 4,
    "embed_dim": 32,
    "num_heads": 2,
    "depth": 3,
    "num_classes": 0,
}


def bank_views(images):
    return Views(np.array(images), np.array(images) % 3, CROP_AND_FLIP, reusable=True)


@pytest.mark.parametrize("cut", [1, 2])
@pytest.mark.parametrize(
    ("options", "foldable"),
    [
        ({}, True),
        ({"init_values": 0.5, "reg_tokens": 2}, True),
        ({"pre_norm": True, "qkv_bias": False, "num_classes": 8}, True),
        ({"qk_norm": True}, False),
        ({"global_pool": "avg"}, False),
    ],
)
def test_trunk_and_tail_equal_the_whole_model(options, foldable, cut):
    model, pixels = (
        timm.create_model("vit_tiny_patch16_224", **SMALL | options),
        torch.randn(5, 3, 16, 16),
    )
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    assert can_fold(model) == foldable
    trunk, mix = tiny_store().trunk, torch.randn_like(model(pixels))
    trunk.model, trunk.shape = model, replace(SHAPE, foldable=foldable)
    end = trunk.shape.cut(cut)
    [ours] = Tail(trunk, Tuning(0))._run(trunk.forward(model, pixels, end), end, foldable)
    assert_same_loss_and_gradients(
        (ours * mix).sum(), (model(pixels) * mix).sum(), model.parameters()
    )


@pytest.mark.parametrize("memory", [1e9, 1])
@pytest.mark.parametrize("blocks", [0, 1])
def test_adapters_run_beside_each_mlp_with_or_without_recomputation(memory, blocks, monkeypatch):
    monkeypatch.setattr(encoder_module, "ACTIVATION_BYTES", memory)
    store, views = tiny_store(), bank_views(range(9))
    store.trunk.chunk_rows = 4
    encoder, model = Encoder(store, Tuning(blocks, Adapter, not blocks)).eval(), store.trunk.model
    x = model._pos_embed(model.patch_embed(encoder.pixels(views)))
    for block, adapter in zip(model.blocks, encoder.adapters, strict=True):
        x = x + block.attn(block.norm1(x))
        x = x + block.mlp(block.norm2(x)) + 0.1 * adapter.up(adapter.down(x).relu())
    expected = model.forward_head(model.norm(x))
    assert_same_loss_and_gradients(
        encoder(views).sin().sum(), expected.sin().sum(), encoder.adapters.parameters()
    )


def test_a_model_that_cannot_be_cut_trains_on_the_plain_path():
    backbone = Backbone("beit", "beit_base_patch16_224", "", pretrained=False, is_tiny=True)
    trunk, views = Trunk(backbone, 16, CPU), bank_views(range(4))
    encoder = Encoder(store := TokenStore(trunk, tiny_store().images), Tuning()).eval()
    assert not trunk.shape.cuttable
    torch.testing.assert_close(encoder(views), trunk.model(encoder.pixels(views)))
    encoder(views).sum().backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters())
    with pytest.raises(GcdbenchError, match="plain ViT blocks"):
        Encoder(store, Tuning(0, Adapter))


@pytest.mark.parametrize("size", [(50, 37), (20, 91), (8, 8)])
def test_views_are_torchvisions_resize_crop_and_flip(size):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    loader = ViewLoader(ImageSet(lambda _: image, np.array([7], np.uint64)), SHAPE, CPU)
    steps = [
        T.Resize(18, T.InterpolationMode.BICUBIC),
        T.ToTensor(),
        T.Normalize(SHAPE.mean, SHAPE.std),
    ]
    resized = T.Compose(steps)(image)
    torch.testing.assert_close(
        loader.load(Alike(np.array([0]), np.array([0]), CENTRE, True))[0], T.CenterCrop(16)(resized)
    )

    crops = resized.unfold(1, 16, 1).unfold(2, 16, 1).flatten(1, 2).transpose(0, 1)
    possible = torch.cat([crops, crops.flip(3)]).flatten(1)
    drawn = loader.load(Alike(np.zeros(60, np.int64), np.arange(60), CROP_AND_FLIP, False))
    gaps, which = (drawn.flatten(1)[:, None] - possible).abs().amax(2).min(1)
    assert gaps.max() < 1e-5
    assert 15 < (which >= len(crops)).sum() < 45
    assert len(which.unique()) > 12


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_cache_never_changes_a_value(precision, monkeypatch):
    compute, some, cut = choose_compute("cpu", precision), bank_views([41, 3, 3, 17]), SHAPE.cut(2)
    monkeypatch.setenv("GCDBENCH_CACHE_GB", "0")
    uncached = tiny_store(compute).tokens(some, cut), tiny_store(compute).features()
    monkeypatch.delenv("GCDBENCH_CACHE_GB")
    tiny_store(compute).tokens(bank_views(range(60)), cut)
    tiny_store(compute).features()
    monkeypatch.setattr(Trunk, "model", None)
    assert torch.equal(tiny_store(compute).tokens(some, cut), uncached[0])
    assert torch.equal(tiny_store(compute).features(), uncached[1])


def test_backbones_by_name():
    assert find_backbone("vit_small_patch16_224.dino").timm_name == "vit_small_patch16_224.dino"
    assert geometry(BACKBONES["dinov2"], 64).resolution == 70
    assert geometry(BACKBONES["clip"], 224).feature_width == 512
    with pytest.raises(GcdbenchError, match="not a vision transformer"):
        geometry(find_backbone("resnet18"), 224)


def test_a_frozen_copy_of_an_encoder_follows_updates_to_its_weights():
    student, views = (
        Encoder(tiny_store(choose_compute("cpu", "bf16")), Tuning()),
        bank_views(range(4)),
    )
    teacher = copy.deepcopy(student).requires_grad_(False)
    before = teacher(views)
    student.blocks[0].mlp.fc1.weight.data *= 3
    assert torch.equal(teacher(views), before)
    teacher.load_state_dict(student.state_dict())
    assert torch.equal(teacher(views), student(views))
    assert not torch.equal(teacher(views), before)


@pytest.mark.parametrize("name", ["vit_small_patch16_dinov3", "vit_base_patch16_dinov3.lvd1689m"])
def test_dinov3_gives_its_cls_token(name):
    backbone = replace(find_backbone(name), pretrained=False, is_tiny=True)
    trunk, pixels = Trunk(backbone, 16, CPU), torch.randn(2, 3, 16, 16)
    model = trunk.model
    expected = model.head(model.forward_features(pixels)[:, 0])
    torch.testing.assert_close(frozen_features(trunk, pixels, PIXELS), expected)
    assert stored_backbone(backbone.name).pool_cls


@pytest.mark.parametrize(
    ("name", "quick"),
    [
        ("vit_base_patch16_clip_224.openai", True),
        ("vit_large_patch14_clip_336.openai", True),
        ("vit_base_patch32_clip_224.metaclip_400m", True),
        ("vit_base_patch16_clip_224.laion2b", False),
        ("vit_base_patch16_clip_224.openai_ft_in1k", False),
    ],
)
def test_clip_gets_the_activation_that_it_was_trained_with(name, quick):
    with torch.device("meta"):
        model = timm.create_model(find_backbone(name).timm_name)
    assert ("QuickGELU" in repr(model.blocks[0].mlp.act)) == quick
    assert stored_backbone(name).timm_name == name  # A model saved before keeps its features.


def test_transforms_that_close_over_other_values_never_share_a_cache():
    def rotation(degrees):
        return Augment(transform=lambda image, size, rng: image.rotate(degrees))

    assert rotation(10).identity == rotation(10).identity != rotation(20).identity
