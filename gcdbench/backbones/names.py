"""From what a user types to a backbone: a name of ours or of timm's, a hub address or a file."""

import json
import re
from dataclasses import replace
from pathlib import Path

import timm
from safetensors import SafetensorError, safe_open

from gcdbench.backbones.catalogue import BACKBONES, CLS_SUFFIX, TINY, Backbone
from gcdbench.backbones.weights import fetch_from_hub, weights_digest
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.runtime.console import notice

_HUB = re.compile(r"hf[-_]hub:(.+)")
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar", ".npz")
# What a file is taken for, by its width, its patch size, and whether it has registers.
_FAMILIES = {
    (768, 16, False): "dino",
    (768, 8, False): "vit_base_patch8_224.dino",
    (384, 16, False): "vit_small_patch16_224.dino",
    (384, 8, False): "vit_small_patch8_224.dino",
    (768, 14, False): "dinov2",
    (768, 14, True): "dinov2-reg",
    (384, 14, False): "dinov2-small",
    (384, 14, True): "vit_small_patch14_reg4_dinov2.lvd142m",
    (1024, 14, False): "vit_large_patch14_dinov2.lvd142m",
    (1024, 14, True): "vit_large_patch14_reg4_dinov2.lvd142m",
    (32, 4, False): TINY,
}


def find_backbone(name: str) -> Backbone:
    """A model as its authors use it. Where timm's usual name builds it another way, the backbone
    gets a name that says so."""
    if name in BACKBONES:
        return BACKBONES[name]
    if hub := _HUB.fullmatch(name):
        known = hub[1].removeprefix("timm/")
        if known != hub[1] and _is_timms(known):
            return find_backbone(known)
        return _configured(name, fetch_from_hub(hub[1], "config.json", name), hub=hub[1])
    if name.endswith(_WEIGHT_SUFFIXES):
        return _local(name)
    config = timm.get_pretrained_cfg(stored_backbone(name).timm_name)
    assert config
    if "QuickGELU" in str(config.notes) and "quickgelu" not in name:
        name = f"{config.architecture}.{config.tag}".replace("_clip_", "_clip_quickgelu_")
    elif "dinov3" in str(config.architecture) and not name.endswith(CLS_SUFFIX):
        name += CLS_SUFFIX
    return stored_backbone(name)


def stored_backbone(name: str) -> Backbone:
    """Exactly the backbone that a saved model names."""
    if name in BACKBONES or _HUB.fullmatch(name) or name.endswith(_WEIGHT_SUFFIXES):
        return find_backbone(name)
    if _is_timms(timm_name := name.removesuffix(CLS_SUFFIX)):
        return Backbone(name, timm_name, "a timm model", pool_cls=name != timm_name)
    raise GcdbenchError(
        f"{unknown('backbone', name, BACKBONES)} The name of any pretrained timm ViT works too, "
        "and so do hf-hub:OWNER/NAME and a .safetensors file."
    )


def _is_timms(name: str) -> bool:
    return timm.is_model(name) and bool(timm.list_pretrained(name if "." in name else f"{name}.*"))


def _configured(name: str, config_path: Path, hub: str | None = None) -> Backbone:
    """As timm's own config.json describes it."""
    try:
        config = json.loads(config_path.read_bytes())
        architecture, stated = config["architecture"], dict(config.get("model_args", {}))
        pixels = config.get("pretrained_cfg", config)
        stated["pretrained_cfg"] = {key: pixels[key] for key in ("mean", "std") if key in pixels}
        if not timm.is_model(architecture):
            raise ValueError(f"this timm has no {architecture}")
    except (ValueError, KeyError, TypeError) as error:
        raise GcdbenchError(
            f"The config.json of {name} describes no timm model: {error}."
        ) from error
    if "global_pool" in config:
        stated["global_pool"] = config["global_pool"]
    return Backbone(
        name,
        architecture,
        "a timm model",
        pool_cls="dinov3" in architecture,
        hub=hub,
        stated=json.dumps(stated, sort_keys=True),
    )


def _local(name: str) -> Backbone:
    """FILE, or MODEL:FILE. It is named by the file's digest, and never by its place."""
    model, _, file = ("", "", name) if Path(name).expanduser().exists() else name.rpartition(":")
    if not (path := Path(file).expanduser().absolute()).is_file():
        raise GcdbenchError(f"--backbone: there is no file {file}.")
    try:
        with safe_open(path, "pt") as weights:
            shapes = {key: weights.get_slice(key).get_shape() for key in weights.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise GcdbenchError(
            f"{file} is not a safetensors file. Other formats can run code, so convert one that "
            "you trust with safetensors.torch.save_file(torch.load(FILE), 'weights.safetensors')."
        ) from error
    config = path.with_name("config.json")
    if not model and config.is_file() and b'"architecture"' in config.read_bytes():
        base = _configured(file, config)
    else:
        base = find_backbone(model or _family(shapes, file))
    has_text = base.text_model and "text_projection" in shapes
    local = replace(base, file=path, hub=None, pretrained=True)
    local = replace(local, text_model=base.text_model if has_text else None)
    return replace(
        local,
        name=f"{path.stem}@{weights_digest(local)[:6]}",
        typed=f"{model and base.name + ':'}{path}",
    )


def _family(shapes: dict[str, list[int]], file: str) -> str:
    width, _, patch, _ = shapes.get("patch_embed.proj.weight", [0] * 4)
    family = _FAMILIES.get((width, patch, bool({"reg_token", "register_tokens"} & shapes.keys())))
    if not family or "norm_pre.weight" in shapes:
        raise GcdbenchError(f"Say which model the weights are for, as in --backbone dino:{file}.")
    notice(
        f"{file} has the shapes of {family}, and is read as one. For another, give MODEL:{file}."
    )
    return family
