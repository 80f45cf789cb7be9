"""Randomness that depends only on a run's seed and a place in the run."""

import random

import numpy as np
import torch

from gcdbench.storage.files import content_key


def generator(*place: object) -> np.random.Generator:
    return np.random.default_rng(content_key(repr(place).encode()))


def seed_globals(*place: object) -> None:
    """Plugins and libraries draw from the global generators, which runs in company would share."""
    seed = content_key(repr(place).encode())
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
