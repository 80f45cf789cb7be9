"""Telling which of a user's folders are classes, and which are splits or only wrap them."""

import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from gcdbench.data.dataset import Contents, Dataset
from gcdbench.data.folders import image_paths, is_image_name, subfolders
from gcdbench.data.image_files import readable_photos
from gcdbench.data.names import as_text
from gcdbench.errors import GcdbenchError, listing
from gcdbench.runtime.console import notice

# The images directly in each folder, by that folder's path from the root.
Place = tuple[str, ...]
Tree = dict[Place, list[str]]

_SPLIT = re.compile(
    r"(?:.*[-_. ])?(?:(?P<train>train(?:ing)?(?:[-_ ]?val)?|trn)"
    r"|(?P<val>val(?:id(?:ate|ation)?)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|hold[-_ ]?out|pred(?:ict(?:ion)?)?|unlabell?ed))"
    r"(?:[-_. ]?(?:data|sets?|images?|imgs?|split|dir|folder|\d))*",
    re.IGNORECASE,
)
_CONTAINER = re.compile(r"images?|imgs?|photos|pictures|jpe?g|png|data|raw|rgb", re.IGNORECASE)
_DATE = re.compile(r"(19|20)\d\d([-_.]?\d\d){0,2}")


def load_own_folder(root: Path) -> Dataset:
    classes = find_classes(root)
    labels, names, photos = _contents(classes)
    if len(names) < 2:
        raise GcdbenchError(
            f"{root} needs at least two class folders with images in them, and has {len(names)}. "
            "Give the folder whose subfolders are the classes."
        )
    name = as_text(root.resolve().name)
    return Dataset(name, labels, names, photos, read_held_out=partial(_held_out, root, classes))


def _contents(classes: dict[str, list[str]]) -> Contents:
    names = list(classes)
    labels = np.repeat(np.arange(len(names)), [len(paths) for paths in classes.values()])
    photos, kept = readable_photos([path for paths in classes.values() for path in paths])
    present, labels = np.unique(labels[kept], return_inverse=True)
    return labels, [names[at] for at in present], photos


def _held_out(root: Path, training: dict[str, list[str]]) -> Contents:
    """The test split, or else the validation one. A split without class folders has no labels."""
    trained = {path for paths in training.values() for path in paths}
    for role in ("test", "val"):
        classes: dict[str, list[str]] = defaultdict(list)
        for place, paths in _read_tree(root).items():
            splits = [at for at, part in enumerate(place) if _role(part) == role]
            if splits and trained.isdisjoint(paths):
                parts = [as_text(part) for at, part in enumerate(place) if at != splits[0]]
                inner = [part for part in parts[splits[0] :] if not _CONTAINER.fullmatch(part)]
                if names := [part for part in parts if part in training] or inner:
                    classes[names[-1]] += paths
        if classes:
            return _contents(classes)
    raise GcdbenchError(f"{root} has no test/ or val/ with class folders in it, beside train/.")


def find_classes(root: Path) -> dict[str, list[str]]:
    """The images of each class, in folder order. Of several splits, only the training one."""
    tree = _training_split(_read_tree(root), root)
    loose = [e.path for e in os.scandir(root) if is_image_name(e.name) and not e.is_dir()]
    depth = 0
    while _is_wrapper(tree, depth):
        loose += tree.pop(next(iter(tree))[: depth + 1], [])
        depth += 1
    if loose:
        notice(
            f"Skipping {len(loose):,} images that are in no class folder:{listing(sorted(loose))}"
        )
    classes = _classes(tree, depth, root)
    if any(len(place) > 1 for place in tree):
        notice(f"The classes in {root} are the folders {_some(list(classes))}.")
    return {as_text(name): paths for name, paths in classes.items()}


def _read_tree(root: Path) -> Tree:
    by_folder = defaultdict(list)
    for name in subfolders(root):
        for path in image_paths(root / name):
            by_folder[os.path.dirname(path)].append(path)
    return {Path(folder).relative_to(root).parts: paths for folder, paths in by_folder.items()}


def _branches(tree: Tree, depth: int) -> dict[Place, Tree]:
    """What lies in and below each folder of one level. The root's own folders have depth 0."""
    branches: dict[Place, Tree] = defaultdict(dict)
    for place, paths in tree.items():
        if len(place) > depth:
            branches[place[: depth + 1]][place] = paths
    return dict(sorted(branches.items()))


def _holds_its_images(folder: Place, branch: Tree) -> bool:
    """Whether most lie directly in it. A cover picture beside class folders does not count."""
    return 2 * len(branch.get(folder, [])) >= sum(map(len, branch.values()))


def _role(name: str) -> str | None:
    return found.lastgroup if (found := _SPLIT.fullmatch(name)) else None


def _are_splits(siblings: dict[Place, Tree]) -> bool:
    """A name alone is not enough, because `train` is a class of CIFAR-100 and of COCO."""
    roles = {_role(folder[-1]) for folder in siblings}
    nested = {
        _role(folder[-1])
        for folder, branch in siblings.items()
        if not _holds_its_images(folder, branch)
    }
    if None in roles:
        return "train" in nested and len(roles) > 2
    return len(roles) > 1 or (len(siblings) > 1 and bool(nested))


def _training_split(tree: Tree, root: Path) -> Tree:
    for depth in range(max(map(len, tree), default=0)):
        families: dict[Place, dict[Place, Tree]] = defaultdict(dict)
        for folder, branch in _branches(tree, depth).items():
            families[folder[:-1]][folder] = branch
        divided = {parent for parent, siblings in families.items() if _are_splits(siblings)}
        if not divided:
            continue
        kept = {place: paths for place, paths in tree.items() if len(place) <= depth}
        for place in kept:
            if len(place) == depth and place not in families:
                raise _unclear(root, min(divided), place, "has splits, unlike")
        others = []
        for parent, siblings in families.items():
            # Where the splits lie within the classes, a class may lack some of them.
            if parent not in divided and not all(_role(folder[-1]) for folder in siblings):
                raise _unclear(root, min(divided), parent, "has splits, unlike")
            training = [folder for folder in siblings if _role(folder[-1]) == "train"]
            if len(training) > 1 or (not training and len(families) == 1):
                raise _no_training_split(root, list(siblings))
            others += [folder for folder in siblings if folder not in training]
            kept |= siblings[training[0]] if training else {}
        if not kept:
            raise _no_training_split(root, others)
        if depth == 0 and all(len(place) == 1 for place in kept):
            raise GcdbenchError(
                f"{root.joinpath(*next(iter(kept)))} is a split with no class folders in it. "
                "Give the folder whose subfolders are the classes."
            )
        left_out = _some(list(dict.fromkeys(folder[-1] for folder in others)))
        count = sum(map(len, tree.values())) - sum(map(len, kept.values()))
        notice(
            f"Using only the training split of {root}, and not the {count:,} images in {left_out}."
        )
        return kept
    return tree


def _is_wrapper(tree: Tree, depth: int) -> bool:
    branches = _branches(tree, depth)
    if len(branches) != 1 or len(tree) == 1:
        return False
    return not _holds_its_images(*next(iter(branches.items())))


def _classes(tree: Tree, depth: int, root: Path) -> dict[str, list[str]]:
    """`depth` is the first level that has several folders."""
    branches = _branches(tree, depth)
    last = {place[-1] for place in tree}
    splits = last if all(map(_role, last)) else set()
    named = sorted((_named_part(place, depth, splits), place) for place in tree)
    names = [folder[-1] for folder, _ in named]
    level = len({len(folder) for folder, _ in named}) == 1
    distinct = len({name.casefold() for name in names}) == len(names)
    dated = all(len(folder) > depth + 1 and _DATE.fullmatch(folder[-1]) for folder, _ in named)
    for folder, branch in branches.items():
        if len(branches) > 1 and _role(folder[-1]) and not _holds_its_images(folder, branch):
            other = next(other for other in branches if other != folder)
            raise _unclear(root, folder, other, "looks like a split, unlike")
    if level and distinct and not dated:
        return {folder[-1]: tree[place] for folder, place in named}
    for folder, branch in branches.items():
        has_split = any(_role(place[-1]) for place in branch if place != folder)
        if len(branch) > 1 and (has_split or not _holds_its_images(folder, branch)):
            inner = max(branch, key=len)
            raise GcdbenchError(
                f"It is unclear whether the classes in {root} are folders such as "
                f"{'/'.join(folder)} or such as {'/'.join(inner)}. Give the folder whose "
                f"subfolders are the classes, as in {root.joinpath(*inner[:-1])}, or put each "
                "class's images directly in one folder."
            )
    return {
        folder[-1]: [path for paths in branch.values() for path in paths]
        for folder, branch in branches.items()
    }


def _named_part(place: Place, depth: int, splits: set[str]) -> Place:
    """Without a last folder such as `images` or `train`, which says nothing of the class."""
    while len(place) > depth + 1 and (_CONTAINER.fullmatch(place[-1]) or place[-1] in splits):
        place = place[:-1]
    return place


def _unclear(root: Path, folder: Place, other: Place, difference: str) -> GcdbenchError:
    return GcdbenchError(
        f"{root.joinpath(*folder)} {difference} {root.joinpath(*other)}, so the classes are "
        f"unclear. Give the folder whose subfolders are the classes, or lay both out alike."
    )


def _no_training_split(root: Path, splits: list[Place]) -> GcdbenchError:
    return GcdbenchError(
        f"It is unclear which split of {root} to use: {_some(['/'.join(s) for s in splits])}. "
        f"Give the folder whose subfolders are the classes, as in {root.joinpath(*splits[0])}."
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
