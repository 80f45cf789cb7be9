"""The evaluator: Hungarian-matched ALL, OLD and NEW accuracy, and its variants."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gcdbench.data.splits import Split
from gcdbench.results.matching import Ids, match
from gcdbench.results.schema import Accuracy, Confusion, Metrics

SEPARATION_SAMPLE = 5000


def accuracy(clusters: Ids, split: Split) -> Accuracy:
    """The standard metric: one matching over all of U. `clusters` follows `split.unlabelled`."""
    clusters, targets = clusters[split.scored], split.targets[~split.labelled_mask][split.scored]
    return _by_group(match(clusters, targets) == targets, targets < split.num_known)


def evaluate(
    clusters: Ids,
    split: Split,
    features: NDArray[np.float32] | None = None,
    named: Sequence[int] = (),
) -> Metrics:
    """Every metric. `clusters` and `features` follow `split.unlabelled`. `named` are classes whose
    labels lie outside the split."""
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    clusters, targets = clusters[split.scored], split.targets[~split.labelled_mask][split.scored]
    old = targets < split.num_known
    matched = match(clusters, targets)
    hits = matched == targets

    classes = np.unique(targets)
    recall = np.bincount(targets, hits)[classes] / np.bincount(targets)[classes]

    separate_hits = np.empty_like(hits)
    for group in (old, ~old):
        separate_hits[group] = match(clusters[group], targets[group]) == targets[group]

    # A class with labels counts only in the cluster of its own number. The rest are matched.
    named = [*named, *np.unique(split.targets[split.labelled_mask])]
    free = ~np.isin(targets, named) & ~np.isin(clusters, named)
    pinned_hits = np.isin(targets, named) & (clusters == targets)
    pinned_hits[free] = match(clusters[free], targets[free]) == targets[free]

    as_old = (matched >= 0) & (matched < split.num_known)
    return Metrics(
        standard=_by_group(hits, old),
        balanced=_by_group(recall, classes < split.num_known),
        two_matchings=_by_group(separate_hits, old),
        pinned=_by_group(pinned_hits, old),
        nmi=100 * float(normalized_mutual_info_score(targets, clusters)),
        ari=100 * float(adjusted_rand_score(targets, clusters)),
        calinski_harabasz=None
        if features is None
        else _separation(features[split.scored], clusters),
        confusion=Confusion(
            old_as_other_old=int((old & as_old & ~hits).sum()),
            old_as_new=int((old & ~as_old).sum()),
            new_as_old=int((~old & as_old).sum()),
            new_as_other_new=int((~old & ~as_old & ~hits).sum()),
            old_right=int((old & hits).sum()),
            new_right=int((~old & hits).sum()),
        ),
    )


def _by_group(scores: NDArray[np.floating | np.bool_], old: NDArray[np.bool_]) -> Accuracy:
    return Accuracy(
        all=100 * float(scores.mean()),
        old=100 * float(scores[old].mean()) if old.any() else None,
        new=100 * float(scores[~old].mean()) if not old.all() else None,
    )


def _separation(features: NDArray[np.float32], clusters: Ids) -> float | None:
    """The Calinski-Harabasz index on 5,000 images of U, as in the FSGCD paper's Table 1."""
    from sklearn.metrics import calinski_harabasz_score

    sample = np.random.RandomState(0).permutation(len(clusters))[:SEPARATION_SAMPLE]
    if not 1 < len(np.unique(clusters[sample])) < len(sample):
        return None
    return float(calinski_harabasz_score(features[sample], clusters[sample]))
