"""The split generator: which images are labelled, index for index as in the official code."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gcdbench.data.dataset import Dataset
from gcdbench.data.presets import Preset
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.storage.files import fingerprint
from gcdbench_splits import class_lists, protocols

LEAST_LABELS_IN_SUBSAMPLE = 10
LEAST_IMAGES_IN_TAIL = 2
VALIDATION = "validation"
UNSCORED = -1
AS_LISTED = {"labelled": "as listed"}


@dataclass(frozen=True)
class Protocol:
    """One entry of protocols.toml, which explains the fields."""

    labelled_fraction: float
    known: int | None = None
    known_share: float = 0.5
    listed_order: bool = False
    only_new: bool = False
    imbalance: float = 1
    undefined: bool = False


@dataclass(frozen=True, eq=False)
class Split:
    """The images in use. `targets` are class ids renumbered so that the known ones come first.
    Under `validation`, the images of the true U have none, only `UNSCORED`."""

    dataset: Dataset = field(repr=False)
    protocol: str
    indices: NDArray[np.int64]  # Into the data set, ascending.
    targets: NDArray[np.int64]
    labelled_mask: NDArray[np.bool_]
    class_names: list[str]  # By target.
    num_known: int
    only_new: bool
    long_tailed: bool = False
    changed: dict[str, int | float | str] = field(default_factory=dict)  # From the protocol.
    preset: str = "paper"  # Whose subsample this is.

    @property
    def labelled(self) -> NDArray[np.int64]:
        return self.indices[self.labelled_mask]

    @property
    def unlabelled(self) -> NDArray[np.int64]:
        return self.indices[~self.labelled_mask]

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Which of `unlabelled` count."""
        return self.targets[~self.labelled_mask] != UNSCORED

    @cached_property
    def fingerprint(self) -> str:
        arrays = np.stack([self.indices, self.targets, self.labelled_mask]).astype("<i8")
        return fingerprint(arrays.tobytes(), self.num_known, self.only_new)

    def keep(self, mask: NDArray[np.bool_]) -> "Split":
        return replace(
            self,
            indices=self.indices[mask],
            targets=self.targets[mask],
            labelled_mask=self.labelled_mask[mask],
        )


def make_split(
    dataset: Dataset,
    protocol: str = "standard",
    known_classes: int | str | None = None,
    labelled_fraction: float | None = None,
    split_seed: int = 0,
) -> Split:
    """`known_classes` is a count, or class names joined by commas."""
    base, overrides = base_protocol(protocol), (known_classes, labelled_fraction, split_seed)
    rule = _find_protocol(base, dataset)
    if dataset.labelled is None:
        split = _drawn(dataset, base, rule, *overrides)
    elif base in ("standard", "ncd") and overrides == (None, None, 0):
        split = _listed(dataset, dataset.labelled, base, rule.only_new)
    else:
        raise GcdbenchError(
            f"The `labelled` column of {dataset.name} fixes its split, so it runs under standard "
            "or ncd, without --known-classes, --labelled-fraction or --split-seed."
        )
    if split.only_new:
        split = split.keep(split.labelled_mask | (split.targets >= split.num_known))
    if not len(split.labelled) or not len(split.unlabelled):
        remedy = "--known-classes or --labelled-fraction"
        raise GcdbenchError(
            f"This split has {len(split.labelled)} labelled and {len(split.unlabelled)} unlabelled "
            "images, and needs some of each. "
            f"Change {remedy if dataset.labelled is None else 'the `labelled` column'}."
        )
    return split if base == protocol else _from_labelled_alone(split)


def validation_of(protocol: str) -> str:
    return VALIDATION if protocol == "standard" else f"{VALIDATION}-{protocol}"


def base_protocol(protocol: str) -> str:
    """The protocol whose L a validation protocol is built from. Any other is its own."""
    return "standard" if protocol == VALIDATION else protocol.removeprefix(f"{VALIDATION}-")


def _drawn(
    dataset: Dataset,
    protocol: str,
    rule: Protocol,
    known_classes: int | str | None,
    labelled_fraction: float | None,
    split_seed: int,
) -> Split:
    if rule.undefined and None in (known_classes, labelled_fraction):
        raise GcdbenchError(
            f"The {protocol} protocol has no setting for {dataset.name}. "
            "Choose one with both --known-classes and --labelled-fraction."
        )
    fraction = rule.labelled_fraction if labelled_fraction is None else labelled_fraction
    if not 0 < fraction <= 1:
        raise GcdbenchError(f"--labelled-fraction must be above 0 and at most 1, not {fraction}.")
    if not 0 <= split_seed < 2**32:
        raise GcdbenchError(f"--split-seed must be from 0 to {2**32 - 1}, not {split_seed}.")
    order, num_known = _class_order(dataset, rule, known_classes)
    indices = _long_tail(dataset.labels, rule.imbalance)
    targets = np.argsort(order)[dataset.labels[indices]]

    # The official draw: NumPy's legacy generator, once, over all known-class images together.
    pool = np.flatnonzero(targets < num_known)
    drawn = np.random.RandomState(split_seed).permutation(len(pool))[: int(fraction * len(pool))]
    labelled = np.zeros(len(indices), bool)
    labelled[pool[drawn]] = True

    changed: dict[str, int | float | str] = {}
    if known_classes and (order, num_known) != _class_order(dataset, rule, None):
        changed["known_classes"] = num_known if _is_count(known_classes) else known_classes
    if fraction != rule.labelled_fraction:
        changed["labelled_fraction"] = fraction
    if split_seed:
        changed["split_seed"] = split_seed
    names = [dataset.class_names[at] for at in order]
    only_new = rule.only_new or fraction == 1
    return Split(
        dataset,
        protocol,
        indices,
        targets,
        labelled,
        names,
        num_known,
        only_new,
        rule.imbalance > 1,
        changed,
    )


def _listed(dataset: Dataset, labelled: NDArray[np.bool_], protocol: str, only_new: bool) -> Split:
    """The known classes are those with any label."""
    is_known = np.isin(np.arange(len(dataset.class_names)), dataset.labels[labelled])
    order = np.argsort(~is_known, kind="stable")
    return Split(
        dataset,
        protocol,
        np.arange(len(dataset)),
        np.argsort(order)[dataset.labels],
        labelled,
        [dataset.class_names[at] for at in order],
        int(is_known.sum()),
        only_new,
        changed=dict(AS_LISTED),
    )


def _from_labelled_alone(split: Split) -> Split:
    """Some classes of L play new: the share that is new among all classes, but at most half. The
    others lose half of their labels, unless U is known to be all new. Only those images count."""
    rows = np.flatnonzero(split.labelled_mask)
    rng, targets, total = np.random.RandomState(0), split.targets[rows], len(split.class_names)
    if len(classes := np.unique(targets)) < 2:
        raise GcdbenchError(f"{VALIDATION} needs labels of two classes, so that one can play new.")
    count = min(max(round(len(classes) * (1 - split.num_known / total)), 1), len(classes) // 2)
    playing_new = rng.permutation(classes)[:count]
    shuffled, kept = rng.permutation(len(rows)), np.ones(len(rows), bool)
    if not split.only_new:
        kept[shuffled] = _rank_within(targets[shuffled]) % 2 == 0
    is_new = (np.arange(total) >= split.num_known) | np.isin(np.arange(total), playing_new)
    order = np.argsort(is_new, kind="stable")
    renumbered, labelled = np.full_like(split.targets, UNSCORED), np.zeros_like(split.labelled_mask)
    renumbered[rows], labelled[rows] = np.argsort(order)[targets], kept & ~is_new[targets]
    return replace(
        split,
        protocol=validation_of(split.protocol),
        targets=renumbered,
        labelled_mask=labelled,
        class_names=[split.class_names[at] for at in order],
        num_known=split.num_known - count,
    )


def subsample(split: Split, preset: Preset) -> Split:
    """About `preset.images` of the split: the same share of every class, but never less than one
    of its unlabelled images or than ten of its labelled ones. Unscored images are one group."""
    split, images = replace(split, preset=preset.name), preset.images
    if images is None or images >= len(split.indices):
        return split
    groups = 2 * (split.targets - UNSCORED) + split.labelled_mask
    shuffled = np.random.RandomState(0).permutation(len(groups))
    quota = np.array([math.ceil(size * images / len(groups)) for size in np.bincount(groups)])
    quota[1::2] = np.maximum(quota[1::2], LEAST_LABELS_IN_SUBSAMPLE)
    if split.protocol != base_protocol(split.protocol):  # Few enough are scored as it is.
        quota[2:] = np.maximum(quota[2:], LEAST_LABELS_IN_SUBSAMPLE)
    kept = np.zeros(len(groups), bool)
    kept[shuffled] = _rank_within(groups[shuffled]) < quota[groups[shuffled]]
    return split.keep(kept)


def _find_protocol(name: str, dataset: Dataset) -> Protocol:
    if name not in protocols():
        raise unknown("protocol", name, [*protocols(), VALIDATION])
    values = dict(protocols()[name])
    for_dataset = values.pop("datasets", {}).get(dataset.split_as, {})
    return Protocol(**values | for_dataset)


def _class_order(
    dataset: Dataset, rule: Protocol, wanted: int | str | None
) -> tuple[list[int], int]:
    """The class ids with the known ones first, and how many are known."""
    total = len(dataset.class_names)
    listed = class_lists().get(dataset.split_as or "", {}) if rule.listed_order else {}
    order = listed["known"] + listed["unknown"] if "known" in listed else list(range(total))
    if wanted is None:
        return order, rule.known or min(max(int(rule.known_share * total), 2), total - 1)
    if _is_count(wanted):
        if not 1 <= int(wanted) <= total:
            raise GcdbenchError(f"--known-classes must be from 1 to {total}, not {wanted}.")
        return order, int(wanted)
    names = {name.strip() for name in str(wanted).split(",") if name.strip()}
    if strangers := names - set(dataset.class_names):
        raise unknown("class", min(strangers), dataset.class_names)
    return sorted(order, key=lambda at: dataset.class_names[at] not in names), len(names)


def _is_count(known_classes: int | str) -> bool:
    return str(known_classes).strip().removeprefix("-").isdecimal()


def _long_tail(labels: NDArray[np.int64], imbalance: float) -> NDArray[np.int64]:
    """The indices left when class sizes fall geometrically along a fixed random order."""
    sizes = np.bincount(labels)
    rank = np.argsort(np.random.RandomState(0).permutation(len(sizes)))
    quota = np.floor(sizes.max() * float(imbalance) ** (-rank / (len(sizes) - 1)))
    return np.flatnonzero(_rank_within(labels) < np.maximum(quota, LEAST_IMAGES_IN_TAIL)[labels])


def _rank_within(groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many earlier items share each item's group."""
    order = np.argsort(groups, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return rank
