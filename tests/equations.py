"""Slow, obvious versions of the papers' losses, one term at a time."""

import torch


def other(i, rows):
    return (i + rows // 2) % rows


def mean(terms):
    return torch.stack(terms).mean() if terms else torch.tensor(0.0)


def info_nce(z, t=1.0):
    rows, s = range(len(z)), (z @ z.T / t).exp()
    return mean(
        [-(s[i, other(i, len(z))] / sum(s[i, j] for j in rows if j != i)).log() for i in rows]
    )


def sup_con(similarity, labels, t=0.07):
    rows, s = [i for i, label in enumerate(labels) if label >= 0], (similarity.double() / t).exp()
    terms = []
    for i in rows:
        denominator = sum(s[i, j] for j in rows if j != i)
        positives = [p for p in rows if p != i and labels[p] == labels[i]]
        terms.append(mean([-(s[i, p] / denominator).log() for p in positives]))
    return mean(terms).float()


def gcd(z, labels, weight=0.35):
    return (1 - weight) * info_nce(z) + weight * sup_con(z @ z.T, labels)


def triplet(a, p, g):
    return ((a - p + 1e-6).norm() - (a - g + 1e-6).norm() + 1).clamp_min(0)


def wide_head(head, h):
    """All 65,536 outputs."""
    bottleneck, weight = head.mlp(h), head.last.weight
    z = (
        bottleneck
        / bottleneck.norm(dim=1, keepdim=True)
        @ (weight / weight.norm(dim=1, keepdim=True)).T
    )
    return z / z.norm(dim=1, keepdim=True)


def sinkhorn(cosines):
    q = (cosines.detach() / 0.05).exp()
    for _ in range(3):
        q = q / q.sum(0, keepdim=True)
        q = q / q.sum(1, keepdim=True)
    return q
