"""What a method declares in `Tuning` is what it gets, beside the plain timm model."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from gcdbench.backbones.encoder import cut_of
from gcdbench.backbones.network import PIXELS, Cut
from gcdbench.plugin import CROP_AND_FLIP, Encoder, GcdbenchError, Tuning, Views
from helpers import assert_same_loss_and_gradients, tiny_store

VIEWS = Views(np.arange(9), np.arange(9), CROP_AND_FLIP, reusable=False)


def encoder_and_model(**declared):
    """The plain model holds the encoder's own blocks, so that both reach the same parameters."""
    store = tiny_store()
    store.trunk.chunk_rows = 4
    encoder, model = Encoder(store, Tuning(**declared)), copy.deepcopy(store.trunk.model)
    for number, block in enumerate(reversed(encoder.blocks), 1):
        model.blocks[-number] = block
    return encoder, model


def same(ours, expected, parameters):
    mix = torch.randn_like(expected)
    assert_same_loss_and_gradients((ours * mix).sum(), (expected * mix).sum(), parameters)


def first_tokens(encoder, model):
    return model._pos_embed(model.patch_embed(encoder.pixels(VIEWS)))


@pytest.mark.parametrize(
    ("declared", "cut"),
    [
        ({}, Cut(2, True)),
        ({"blocks": 2}, Cut(1)),
        ({"tokens": [-1]}, Cut(2)),
        ({"attention": [1]}, Cut(1)),
        ({"prompts": 2, "prompt_blocks": [-1]}, Cut(2)),
        ({"prompts": 2}, Cut(0)),
        ({"pixels": True}, PIXELS),
    ],
    ids=str,
)
def test_the_trunk_ends_as_late_as_the_declaration_allows(declared, cut):
    assert cut_of(encoder_and_model(**declared)[0]) == cut


def test_tokens_and_attention_are_the_plain_models():
    encoder, model = encoder_and_model(tokens=[0, -1], attention=[-1])
    seen, pixels = encoder.read(VIEWS), encoder.pixels(VIEWS)
    first, last = model.forward_intermediates(
        pixels, [0, 2], output_fmt="NLC", intermediates_only=True
    )
    torch.testing.assert_close(seen.patches[0], first)
    torch.testing.assert_close(seen.features, model(pixels))
    torch.testing.assert_close(seen.features, encoder(VIEWS))
    same(seen.patches[-1], last, encoder.parameters())

    block = model.blocks[2]
    entering = block.norm1(model.blocks[:2](first_tokens(encoder, model)))
    query, key, _ = block.attn.qkv(entering).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
    same(encoder.read(VIEWS).attention[2], (query @ key.mT / 4).softmax(-1), encoder.parameters())
    with pytest.raises(GcdbenchError, match=r"declare Tuning\(attention=\[0\]\)"):
        seen.attention[0]


@pytest.mark.parametrize("blocks", [[0], [1, 2], [2]])
def test_prompts_enter_and_are_replaced_where_declared(blocks):
    encoder, model = encoder_and_model(prompts=3, prompt_blocks=blocks, tokens=[-1])

    def expected():
        x = first_tokens(encoder, model)
        for number, block in enumerate(model.blocks):
            if number in blocks:
                prompts = encoder.prompts[blocks.index(number)].expand(9, -1, -1)
                x = torch.cat([x[:, :1], prompts, x[:, -16:]], 1)
            x = block(x)
        return x

    same(encoder(VIEWS), model.forward_head(model.norm(expected())), encoder.parameters())
    same(encoder.read(VIEWS).prompts[-1], expected()[:, 1:4], encoder.parameters())


def test_pixels_get_their_gradient_only_when_declared():
    encoder, model = encoder_and_model(pixels=True, projection=True)
    model.head, pixels = encoder.projection, encoder.pixels(VIEWS).requires_grad_()
    same(encoder(pixels), model(pixels), [pixels, *encoder.parameters()])
    with pytest.raises(GcdbenchError, match="pixels=True"):
        encoder_and_model()[0](pixels)


@pytest.mark.parametrize(
    ("part", "shape"), [("", (9, 17, 32)), ("mlp", (9, 17, 32)), ("attn.attn_drop", (9, 2, 17, 17))]
)
def test_a_hook_in_the_last_block_fires_once_on_every_token(part, shape):
    (encoder, _), seen = encoder_and_model(), []
    before = encoder(VIEWS)
    hooked = encoder.blocks[-1].get_submodule(part)
    with hooked.register_forward_hook(lambda _, __, output: seen.append(output.shape)):
        torch.testing.assert_close(encoder(VIEWS), before)
    assert seen == [shape]
    assert cut_of(encoder).folded


def test_a_layer_that_a_method_replaces_runs():
    encoder, model = encoder_and_model()
    attention = encoder.blocks[-1].attn
    attention.qkv = nn.Sequential(attention.qkv, nn.Linear(96, 96))
    same(encoder(VIEWS), model(encoder.pixels(VIEWS)), encoder.parameters())


class Mixing(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, tokens):
        return super().forward(tokens - tokens.mean(1, keepdim=True))


def test_an_adapter_sees_every_token_in_the_last_block_too():
    encoder, model = encoder_and_model(blocks=0, adapter=Mixing)
    x = first_tokens(encoder, model)
    for block, adapter in zip(model.blocks, encoder.adapters, strict=True):
        x = x + block.attn(block.norm1(x))
        x = x + block.mlp(block.norm2(x)) + adapter(x)
    same(encoder(VIEWS), model.forward_head(model.norm(x)), encoder.parameters())


def test_a_copy_shares_the_frozen_weights_and_no_trained_one():
    encoder = encoder_and_model(prompts=1)[0]
    twin = copy.deepcopy(encoder)
    assert twin._trunk is encoder._trunk
    assert set(twin.parameters()).isdisjoint(encoder.parameters())
    assert torch.equal(twin(VIEWS), encoder(VIEWS))
