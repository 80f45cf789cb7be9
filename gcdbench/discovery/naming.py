"""Names that CLIP suggests for new groups, out of WordNet or a user's list. None is a label."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from gcdbench.backbones.catalogue import Backbone, language_partner
from gcdbench.backbones.inputs import Inputs
from gcdbench.backbones.loader import ImageSet
from gcdbench.backbones.text import TextEncoder
from gcdbench.data.corpora import Corpus, open_corpus
from gcdbench.errors import GcdbenchError
from gcdbench.parts.captions import retrieve
from gcdbench.parts.heads import unit
from gcdbench.runtime.compute import Compute

PHOTOS_A_GROUP, NAMES_A_GROUP = 6, 3
BEFORE, AFTER = "a photo of a ", "."


def open_names(source: str) -> Corpus:
    """Each name within a sentence, as CLIP reads best. It is read now, to fail early."""
    corpus = open_corpus(source, option="--names")
    # A WordNet line is "name, synonym: definition".
    name_of: Callable[[str], str] = _first_lemma if source == "wordnet" else str
    sentences = corpus.rewritten(lambda line: BEFORE + name_of(line) + AFTER)
    if not len(sentences):
        raise GcdbenchError(f"--names: {source} holds no name. Give one a line.")
    return sentences


def suggest_names(
    names: Corpus,
    typical: Mapping[str, NDArray[np.int64]],
    images: ImageSet,
    backbone: Backbone,
    compute: Compute,
) -> dict[str, list[str]]:
    """The best names first. `typical` has each group's images, the most typical first."""
    if not typical:
        return {}
    shown = [members[:PHOTOS_A_GROUP] for members in typical.values()]
    chosen, clip = np.concatenate(shown), language_partner(backbone)
    few = ImageSet(lambda at: images.load(int(chosen[at])), images.keys[chosen])
    features = unit(Inputs(few, compute).store(clip, clip.resolution).features())
    means = unit(torch.stack([rows.mean(0) for rows in features.split(list(map(len, shown)))]))
    found = retrieve(
        means, names, TextEncoder(clip, compute).cached, min(NAMES_A_GROUP, len(names))
    )
    return dict(zip(typical, map(_without_sentences, found.texts), strict=True))


def _first_lemma(line: str) -> str:
    return line.partition(":")[0].partition(",")[0]


def _without_sentences(sentences: Sequence[str]) -> list[str]:
    return [sentence.removeprefix(BEFORE).removesuffix(AFTER) for sentence in sentences]
