"""The best one-to-one map from clusters to classes. It reads only the labels that it is given."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

Ids = NDArray[np.int64]
LARGEST_SQUARE = 3000


def count_table(clusters: Ids, labels: Ids) -> Ids:
    """table[c, y] counts the images of class y in cluster c.

    It is square, as in the official code, because that decides between equally good matchings.
    """
    rows, columns = int(clusters.max(initial=0)) + 1, int(labels.max(initial=0)) + 1
    if max(rows, columns) <= LARGEST_SQUARE:
        rows = columns = max(rows, columns)
    return np.bincount(clusters * columns + labels, minlength=rows * columns).reshape(rows, columns)


def match(clusters: Ids, labels: Ids) -> Ids:
    """Each image's class under the best one-to-one map from clusters to classes, or -1."""
    if clusters.max(initial=0) >= max(LARGEST_SQUARE, 3 * (labels.max(initial=0) + 1)):
        return _match_many_clusters(clusters, labels)[clusters]
    return _solve(count_table(clusters, labels))[clusters]


def _solve(table: Ids) -> Ids:
    """The class of each row, or -1."""
    rows, columns = linear_sum_assignment(table.max() - table)
    class_of_row = np.full(len(table), -1)
    class_of_row[rows] = columns
    return class_of_row


def _match_many_clusters(clusters: Ids, labels: Ids) -> Ids:
    """What `_solve` gives for the whole table, ties included, from a few rows for each class.

    While one of a class's best clusters stays free, the solver never takes a worse one for it,
    nor an equal one of a higher number. It does reorder the lowest numbers as it works, and gives
    them to classes that get nothing, so those rows are always there.
    """
    classes = int(labels.max()) + 1
    cells, counts = np.unique(clusters * classes + labels, return_counts=True)
    rows, columns = np.divmod(cells, classes)
    lowest = np.arange(2 * classes + 1)
    ranked = np.lexsort((rows, -counts, columns))
    ranked = ranked[rows[ranked] >= len(lowest)]
    ranked_rows, ranked_columns = rows[ranked], columns[ranked]
    rank = np.arange(len(ranked)) - np.searchsorted(ranked_columns, ranked_columns)
    available, wanted = np.bincount(ranked_columns, minlength=classes), np.full(classes, 2)
    while True:
        best = rank < wanted[ranked_columns]
        kept = np.union1d(lowest, ranked_rows[best])
        present = np.isin(rows, kept)
        table = np.zeros((len(kept), classes), np.int64)
        table[np.searchsorted(kept, rows[present]), columns[present]] = counts[present]
        class_of_cluster = np.full(int(clusters.max()) + 1, -1)
        class_of_cluster[kept] = _solve(table)
        free = ranked_columns[best & (class_of_cluster[ranked_rows] < 0)]
        unsure = (np.bincount(free, minlength=classes) == 0) & (wanted < available)
        if not unsure.any():
            return class_of_cluster
        wanted[unsure] *= 4


def matched_accuracy(clusters: Ids, labels: Ids) -> float:
    """The share of images in the cluster that is matched with their class."""
    return float(np.mean(match(clusters, labels) == labels))


def name_known_clusters(clusters: Ids, labels: Ids) -> Ids:
    """Renumber clusters so that cluster y is the one that holds the labelled images of class y.

    `labels` is -1 where hidden, so this reads nothing that a method could not.
    """
    dense = np.unique(clusters, return_inverse=True)[1]
    visible, classes = labels >= 0, np.unique(labels[labels >= 0])
    matched = match(dense[visible], labels[visible])
    numbers = np.full(dense.max() + 1, -1)
    numbers[dense[visible]] = np.where(np.isin(matched, classes), matched, -1)
    spare = np.setdiff1d(np.arange(len(numbers) + len(classes)), classes)
    numbers[numbers < 0] = spare[: (numbers < 0).sum()]
    return numbers[dense]
