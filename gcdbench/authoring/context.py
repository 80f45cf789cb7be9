"""What the harness holds for one run. A method sees it only through its `Task`."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcdbench.backbones.catalogue import Backbone, language_partner
from gcdbench.backbones.inputs import Inputs
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.text import TextEncoder
from gcdbench.backbones.token_store import TokenSource, TokenStore
from gcdbench.data.corpora import Corpus, Rewrite
from gcdbench.parts.captions import Retrieved, retrieve
from gcdbench.parts.heads import unit
from gcdbench.runtime.compute import Compute


@dataclass(eq=False)
class Context:
    inputs: Inputs
    backbone: Backbone
    resolution: int
    labels: NDArray[np.int64]  # -1 where hidden.
    # Extra knowledge, which is there only if the method has declared it.
    corpus: Corpus | None = None
    known_names: tuple[str, ...] | None = None
    has_text_tower: bool = False
    trained_features: Tensor | None = None  # Another run's, in place of the frozen ones.
    shared: TokenSource | None = None
    keeps_tokens: bool = False  # Whether frozen features leave their tokens for a trained run.
    retriever: Backbone | None = None  # If it is not the backbone's language partner.
    retrieved: dict[tuple[int, Rewrite | None], Retrieved] = field(default_factory=dict)

    @property
    def compute(self) -> Compute:
        return self.inputs.compute

    @property
    def store(self) -> TokenStore:
        return self.inputs.store(self.backbone, self.resolution)

    @property
    def retrieval_backbone(self) -> Backbone:
        return self.retriever or language_partner(self.backbone)

    @property
    def retrieval_store(self) -> TokenStore:
        if (retriever := self.retrieval_backbone) == self.backbone:
            return self.store
        return self.inputs.store(retriever, retriever.resolution)

    @property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(language_partner(self.backbone), self.compute)

    def upload(self, array: NDArray[np.generic]) -> Tensor:
        return self.compute.upload(torch.from_numpy(array))

    def features(self) -> Tensor:
        if self.trained_features is not None:
            return self.trained_features.clone()
        if isinstance(self.inputs.items, ImageSet):
            return unit(self.store.features(self.keeps_tokens))
        return unit(torch.from_numpy(self.inputs.items).to(self.compute.device))

    def captions(self, corpus: Corpus, k: int, rewrite: Rewrite | None = None) -> Retrieved:
        if (k, rewrite) not in self.retrieved:
            store = self.retrieval_store
            queries = unit(store.features(self.keeps_tokens and store is self.store))
            if self.retriever:  # It may be far larger than the model that trains.
                store.trunk.release()
            encode = TextEncoder(self.retrieval_backbone, self.compute).cached
            self.retrieved[k, rewrite] = retrieve(queries, corpus.rewritten(rewrite), encode, k)
        return self.retrieved[k, rewrite]
