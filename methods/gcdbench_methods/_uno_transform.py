"""UNO's augmentation for 224 px images."""

import math

import numpy as np
from PIL import Image, ImageFilter
from torchvision.transforms import functional as T

from gcdbench.plugin import Augment

JITTERS = (
    (T.adjust_brightness, 0.6, 1.4),
    (T.adjust_contrast, 0.6, 1.4),
    (T.adjust_saturation, 0.8, 1.2),
    (T.adjust_hue, -0.1, 0.1),
)


def transform(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    image = image.resize((size, size), Image.Resampling.BILINEAR, _crop_box(*image.size, rng))
    if rng.random() < 0.5:
        for at in rng.permutation(len(JITTERS)):
            adjust, low, high = JITTERS[at]
            image = adjust(image, rng.uniform(low, high))
    if rng.random() < 0.2:
        image = image.convert("L").convert("RGB")
    if rng.random() < 0.2:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 2) * size / 224))
    return image


def _crop_box(
    width: int, height: int, rng: np.random.Generator
) -> tuple[float, float, float, float]:
    """Half to all of the area, with an aspect ratio from 3:4 to 4:3 as far as the image allows."""
    for _ in range(10):
        area, ratio = width * height * rng.uniform(0.5, 1), (4 / 3) ** rng.uniform(-1, 1)
        w, h = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if w <= width and h <= height:
            left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
            return left, top, left + w, top + h
    w, h = min(width, height * 4 / 3), min(height, width * 4 / 3)
    return (width - w) / 2, (height - h) / 2, (width + w) / 2, (height + h) / 2


UNO_AUGMENT = Augment(transform=transform)
