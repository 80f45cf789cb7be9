"""Losses on a batch of 2B rows: all first views, then all second views.

They select rows by masks, not by indexing, so that a GPU never has to wait for the host.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

TEMPERATURE = 0.07  # The usual one of `sup_con`.
_EXCLUDED = -1e9  # Finite, so that a row with nothing left has a zero gradient, not NaN.


def other_view(rows: Tensor) -> Tensor:
    """Row i becomes row i': the other view of the same image."""
    return rows.roll(len(rows) // 2, dims=0)


def itself(rows: Tensor) -> Tensor:
    """The [2B, 2B] mask of j == i. `other_view` of it is the mask of j == i'."""
    return torch.eye(len(rows), dtype=torch.bool, device=rows.device)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean over the last axis where `mask` holds, and 0 where it never does."""
    return values.where(mask, 0).sum(-1) / mask.sum(-1).clamp_min(1)


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean, from each row of a to each of b, with a finite gradient where it is zero."""
    squared = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
    return squared.clamp_min(1e-12).sqrt()


def log_softmax_among(logits: Tensor, candidates: Tensor) -> Tensor:
    """logits[i, j] - log sum_k exp(logits[i, k]), with k over the row's `candidates`."""
    return logits - logits.where(candidates, _EXCLUDED).logsumexp(1, keepdim=True)


def info_nce(z: Tensor, temperature: float = 1.0, among: Tensor | None = None) -> Tensor:
    """Each unit row must pick its other view out of all other rows, or of those `among`."""
    return info_nce_on_logits(z @ z.T / temperature, among)


def info_nce_on_logits(logits: Tensor, among: Tensor | None = None) -> Tensor:
    """`info_nce` for any [2B, 2B] similarities, already divided by the temperature."""
    images = torch.arange(len(logits), device=logits.device) % (len(logits) // 2)
    return sup_con_on_logits(logits, images if among is None else images.where(among, -1))


def sup_con(z: Tensor, labels: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """Supervised contrastive loss on unit rows. Rows with the label -1 take no part."""
    return sup_con_on_logits(z @ z.T / temperature, labels)


def sup_con_on_logits(logits: Tensor, labels: Tensor) -> Tensor:
    """`sup_con` for any [2B, 2B] similarities, already divided by the temperature."""
    candidates = (labels >= 0) & ~itself(logits)
    positives = candidates & (labels[:, None] == labels)
    return -masked_mean(masked_mean(log_softmax_among(logits, candidates), positives), labels >= 0)


def gcd_terms(
    z: Tensor, labels: Tensor, supervised_weight: float = 0.35, among: Tensor | None = None
) -> dict[str, Tensor]:
    """GCD's pair of contrastive losses, each with its weight. Most later methods build on them."""
    return {
        "info_nce": (1 - supervised_weight) * info_nce(z, among=among),
        "sup_con": supervised_weight * sup_con(z, labels),
    }


def gcd_loss(
    z: Tensor, labels: Tensor, supervised_weight: float = 0.35, among: Tensor | None = None
) -> Tensor:
    """The sum of `gcd_terms`."""
    unsupervised, supervised = gcd_terms(z, labels, supervised_weight, among).values()
    return unsupervised + supervised


def labelled_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over the rows whose label is not -1."""
    return masked_mean(F.cross_entropy(logits, labels.clamp_min(0), reduction="none"), labels >= 0)


def triplet(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    among: Tensor | None = None,
) -> Tensor:
    """The mean of max(0, |a - p| - |a - n| + margin), with unsquared distances."""
    each = F.triplet_margin_loss(anchor, positive, negative, margin, reduction="none")
    return each.mean() if among is None else masked_mean(each, among)


@torch.no_grad()
def sinkhorn(
    scores: Tensor, temperature: float = 0.05, rounds: int = 3, among: Tensor | None = None
) -> Tensor:
    """Soft labels [..., rows, clusters] that spread the rows evenly over the clusters.

    Rows outside `among` take no part, and come back as zeros.
    """
    shares = ((scores.float() - scores.amax((-2, -1), keepdim=True)) / temperature).exp()
    if among is not None:
        shares = shares * among[..., None]
    for _ in range(rounds):
        shares = F.normalize(F.normalize(shares, p=1, dim=-2, eps=1e-35), p=1, dim=-1, eps=1e-35)
    return shares
