"""SPTNet and TextGCD against a short run of each official program, from the pixels on.

Their work lies partly before the backbone and between the steps, so a table of features would not
show it. Both sides train narrow networks of twelve blocks, with the same seeded weights, pixels and
batches. The numbers in official/ hold for these inputs alone.
"""

import json
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
from safetensors.torch import save_file

from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.loader import ViewLoader
from gcdbench.data.corpora import Corpus
from gcdbench.data.presets import PRESETS
from gcdbench.running.job import Job
from gcdbench_methods.sptnet import SptNet
from gcdbench_methods.textgcd import TextGcd
from helpers import solved, tiny_problem, total
from test_official_values import TOLERANCE, draw, summary

FOLDER = Path(__file__).with_name("official")
CASES = {
    f"{name}: {title}": (name, case)
    for name in ("sptnet", "textgcd")
    for title, case in json.loads((FOLDER / f"{name}.json").read_bytes())["cases"].items()
}
# 60 images of 6 classes. The first 15 have labels.
CLASSES = np.arange(60) % 3 + 3 * (np.arange(60) >= 30)
LABELS = np.where(np.arange(60) < 15, CLASSES, -1)
VIT = {"depth": 12, "embed_dim": 32, "num_heads": 2}
CLIP = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 64, "layers": 12},
    "text_cfg": {"width": 32, "heads": 2, "layers": 12},
}
WORDS = ("gull", "tern", "wren", "jay", "crow", "finch", "heron", "kite", "lark", "owl")
TAGS = [f"a photo of a {a} {b}" for a in ("Least", "Red-eyed", "Brewer's") for b in WORDS]
# Two of the long ones do not fit into a caption.
ATTRIBUTES = [f"{w} which has {'long, glossy ' * n}wings" for w in WORDS for n in (0, 2, 9)]


def seeded(name, shape):
    values = draw(zlib.crc32(name.encode()), *shape or [1]).reshape(shape)
    if len(shape) > 1:
        return values * (0.5 if "token_emb" in name else np.prod(shape[1:]) ** -0.5)
    is_gain = name.endswith(("weight", "gain"))
    return 0.1 * values + {"logit_scale": 3.0}.get(name, is_gain)


def seeded_state(model):
    return {name: seeded(name, value.shape) for name, value in model.state_dict().items()}


def start_of(name, shape):
    """For a parameter of a head or of the prompt."""
    return draw(7, *shape) if name == "prompt.values" else seeded(name, shape)


@cache
def pixels(side):
    """Two training views, then the evaluation view: [3, 60, 3, side, side]."""
    coarse = draw(0, 6, 3, 8, 8)[CLASSES] + 0.7 * draw(1, 60, 3, 8, 8)
    coarse = 0.7 * (coarse + 0.5 * draw(2, 3, 60, 3, 8, 8))
    return coarse.repeat_interleave(side // 8, 3).repeat_interleave(side // 8, 4)


def batch(step, size):
    """A quarter of its images have labels."""
    rng = np.random.RandomState(step)
    return np.concatenate([rng.choice(15, size // 4), 15 + rng.choice(45, size - size // 4)])


def seeded_backbone(name, monkeypatch):
    if name == "sptnet":
        shape, timm_name, side = VIT, "vit_tiny_patch16_224", 224
        model = timm.create_model(timm_name, num_classes=0, **VIT)
    else:
        shape = {"depth": 12, "embed_dim": 64, "num_heads": 1, "num_classes": 32}
        shape["pretrained_cfg"] = {"num_classes": 32}  # Or timm would drop the projection.
        timm_name, side = "vit_base_patch16_clip_quickgelu_224.openai", 32
        model, shape["img_size"] = open_clip.CLIP(**CLIP), side
        monkeypatch.setattr(open_clip, "get_model_config", lambda _: CLIP)
    save_file(seeded_state(model), file := Path("seeded.safetensors").absolute())
    backbone = Backbone("seeded", timm_name, "", resolution=side, file=file)
    return replace(backbone, stated=json.dumps(shape), text_model={"textgcd": "seeded"}.get(name))


class Enough(Exception):
    pass


def our_run(name, case, monkeypatch):
    """Each step's loss, the gradients of each, and how far the parameters have moved by the end."""
    backbone, losses, gradients, moved = seeded_backbone(name, monkeypatch), [], [], {}

    class Watched({"sptnet": SptNet, "textgcd": TextGcd}[name]):
        @classmethod
        def defaults(cls, setup):
            return super().defaults(replace(setup, dataset=case["dataset"]))

        def build(self):
            super().build()
            for key, parameter in self.named_parameters():
                if not key.startswith(("encoder.", "tower.")):
                    parameter.data = start_of(key, parameter.shape)
                parameter.register_hook(lambda g, key=key: gradients[-1].update({key: g.clone()}))
            self.first = {key: p.detach().clone() for key, p in self.named_parameters()}

        def stages(self):
            steps, per_epoch = count(), range(case["steps per epoch"])

            def sampler(_, size, __):
                return [batch(next(steps), size) for _ in per_epoch]

            return [replace(super().stages()[0], sampler=sampler, after_step=self.finish)]

        def loss(self, batch):
            losses.append(total(terms := super().loss(batch)).item())
            gradients.append({})
            return terms

        def finish(self, _):
            if len(losses) == len(case["losses"]):
                moved.update({key: p - self.first[key] for key, p in self.named_parameters()})
                self.eval()
                moved["clusters"] = self.assign().clusters[15:]
                raise Enough

    def load(_, views):
        rows = len(views.images)
        view = np.arange(rows) * 2 // rows if views.augment.is_random else 2
        return pixels(backbone.resolution)[view, views.images]

    monkeypatch.setattr(ViewLoader, "load", load)
    problem = tiny_problem(preset=PRESETS["paper"])
    vars(problem)["visible_labels"] = LABELS
    lexicon = Corpus("lexicon", partial(iter, TAGS + ATTRIBUTES))
    with suppress(Enough):
        solved(Job(problem, Watched, backbone, case["settings"], lexicon))
    return losses, gradients, moved


def worst_error(tensors, expected):
    errors = []
    for key, (norm, dot) in expected.items():
        ours = summary(zlib.crc32(key.encode()) % 1000, tensors[key])
        errors.append(max(abs(ours[0] - norm), abs(ours[1] - dot)) / norm)
    return np.max(errors)


@pytest.mark.parametrize("title", CASES)
def test_a_short_run_equals_the_official_one(title, monkeypatch):
    name, case = CASES[title]
    losses, gradients, moved = our_run(name, case, monkeypatch)
    clusters, by_step = moved.pop("clusters").tolist(), case["gradient norm and dot product"]
    assert moved.keys() == case["change norm and dot product"].keys()
    loss_error = np.abs(np.divide(losses, case["losses"]) - 1).max()
    gradient_error = np.max([worst_error(gradients[int(s)], by_step[s]) for s in by_step])
    change_error = worst_error(moved, case["change norm and dot product"])
    print(f"\n{title}: {loss_error=:.0e} {gradient_error=:.0e} {change_error=:.0e}")
    assert loss_error <= TOLERANCE
    assert gradient_error <= TOLERANCE
    assert change_error <= 10 * TOLERANCE  # A small change to a large weight keeps fewer digits.
    assert clusters == case["clusters"]
