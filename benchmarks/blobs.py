"""Generated features for the clustering benchmarks."""

import torch


def blobs(count, classes=100, width=768):
    """Unit vectors in overlapping classes, with a falling spectrum as real features have."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(classes, (count,), generator=generator)
    centres = torch.randn(classes, width, generator=generator)
    points = torch.randn(count, width, generator=generator).add_(centres[labels], alpha=0.6)
    points /= torch.arange(4, width + 4).sqrt()
    return points.div_(points.norm(dim=1, keepdim=True)), labels


def half_labelled(count):
    features, labels = blobs(count)
    return features, labels.where((labels < 80) & (torch.arange(count) % 2 == 0), -1)
