"""CLIP's text encoder, run without padding."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from gcdbench.backbones.catalogue import Backbone
from gcdbench.backbones.network import geometry
from gcdbench.backbones.weights import weights_digest, weights_path
from gcdbench.provenance.released import edits_fingerprint
from gcdbench.runtime.compute import Compute
from gcdbench.runtime.console import progress
from gcdbench.runtime.matmul import inner, speed_up
from gcdbench.storage.files import content_key, fingerprint
from gcdbench.storage.row_cache import RowCache
from gcdbench.storage.tariff import Tariff

CPU_TOKENS_AT_ONCE = 2048
GPU_TOKENS_AT_ONCE = 32768


def tokenise(texts: Sequence[str]) -> Tensor:
    """[texts, 77] token ids on the host, cut to CLIP's limit and padded with zeros."""
    import open_clip

    return open_clip.tokenize(list(texts))


def tokenise_whole_words(texts: Sequence[str]) -> Tensor:
    """As `tokenise`, but a long text is cut between two words."""
    tokeniser = _tokeniser()
    tokens = np.zeros((len(texts), tokeniser.context_length), np.int64)
    for row, text in zip(tokens, texts, strict=True):
        ids = [tokeniser.sot_token_id]
        for word in map(_word_ids, text.split()):
            if len(ids) + len(word) >= len(row):
                break
            ids += word
        row[: len(ids) + 1] = [*ids, tokeniser.eot_token_id]
    return torch.from_numpy(tokens)


@cache
def _tokeniser() -> Any:
    import open_clip

    return open_clip.SimpleTokenizer()


@lru_cache(maxsize=2**18)
def _word_ids(word: str) -> tuple[int, ...]:
    tokeniser = _tokeniser()
    if len(tokeniser.cache) > 2**18:  # It never forgets a word, and typing errors have no end.
        _tokeniser.cache_clear()
    return tuple(tokeniser.encode(word))


class TextEncoder:
    def __init__(self, backbone: Backbone, compute: Compute) -> None:
        self.backbone, self.compute = backbone, compute
        self.width = geometry(backbone, 224).feature_width

    def cache(self, captions: Sequence[str]) -> tuple[RowCache, NDArray[np.uint64]]:
        """The cache entry of one group of captions, and their keys. The group is encoded and
        stored whole, so a caption's vector never depends on what else was cached."""
        keys = np.array(
            [content_key(text.encode(errors="replace")) for text in captions], np.uint64
        )
        identity = (
            edits_fingerprint("backbones", "compute", "matmul"),
            self.backbone.text_model,
            weights_digest(self.backbone),
            self.compute.device.type,
            self.compute.precision,
            fingerprint(keys.tobytes()),
        )
        return RowCache("captions", identity, (self.width,), np.float16), keys

    def cached(self, captions: Sequence[str]) -> Tensor:
        """Unit vectors, rounded to half precision whether or not they came from the cache."""
        entry, keys = self.cache(captions)
        vectors = Tariff(entry).fetch(
            keys,
            lambda rows: self.encode([captions[row] for row in rows]).half().cpu().numpy(),
            piece_rows=len(keys),
            description="Encoding captions",
        )
        return F.normalize(torch.from_numpy(vectors).to(self.compute.device).float(), dim=1)

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> Tensor:
        """Unit vectors, equal to those of open_clip's `encode_text`.

        The attention mask is causal, so padding never reaches the end-of-text token that is read
        out. Captions of one length therefore go through together, with no padding at all.
        """
        tokens = tokenise(captions)
        rows_of_length = defaultdict(list)
        for row, last in enumerate(tokens.argmax(1).tolist()):  # End-of-text has the highest id.
            rows_of_length[last + 1].append(row)
        vectors = torch.empty(len(captions), self.width, device=self.compute.device)
        at_once = GPU_TOKENS_AT_ONCE if self.compute.on_gpu else CPU_TOKENS_AT_ONCE
        with progress("Encoding captions", len(captions)) as advance:
            for length, rows in rows_of_length.items():
                for group in torch.tensor(rows).split(at_once // length):
                    vectors[group] = self._read_out(self.compute.upload(tokens[group, :length]))
                    advance(len(group))
        return F.normalize(vectors, dim=1)

    def _read_out(self, tokens: Tensor) -> Tensor:
        model, length = self.model, tokens.shape[1]
        states = model.token_embedding(tokens) + model.positional_embedding[:length]
        with self.compute.autocast():
            states = model.transformer(states, attn_mask=model.attn_mask[:length, :length])
        return inner(model.ln_final(states[:, -1].float()), model.text_projection.T)

    @cached_property
    def model(self) -> Any:
        import open_clip
        from safetensors import safe_open

        if self.backbone.pretrained:
            config = open_clip.get_model_config(self.backbone.text_model)
        else:
            config = {"text_cfg": {"width": 16, "heads": 2, "layers": 1}, "quick_gelu": True}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = open_clip.transformer.TextTransformer(
                output_dim=self.width,
                act_layer=open_clip.transformer.QuickGELU
                if config.get("quick_gelu")
                else torch.nn.GELU,
                **config["text_cfg"],
            )
        model.logit_scale = 100.0
        if self.backbone.pretrained:
            with safe_open(weights_path(self.backbone), "pt") as weights:
                model.load_state_dict({key: weights.get_tensor(key) for key in model.state_dict()})
                model.logit_scale = float(weights.get_tensor("logit_scale").exp())
        speed_up(
            model.eval().requires_grad_(False).to(self.compute.device), self.compute, fixed=True
        )
        return model
