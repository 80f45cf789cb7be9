"""How right `discover` is on a folder of class folders, from five labels for each of ten classes.

python benchmarks/discover.py FOLDER
python benchmarks/discover.py FOLDER --advice    # And with 50 more labels, suggested or random

Files named NAME~1, NAME~2 and so on are taken as frames of one scene, of which one may get a label.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import gcdbench
from gcdbench.discovery.photos import Photos

KNOWN, EACH, MORE = 10, 5, 50


class Collection:
    def __init__(self, folder, scratch, options):
        self.folder, self.scratch, self.options = folder, scratch, options
        self.files = np.array(Photos.read(folder).names)
        self.classes = np.array([name.partition("/")[0] for name in self.files])
        scenes = [name.partition("~")[0] for name in self.files]
        self.first_frames = np.unique(scenes, return_index=True)[1]

    def draw(self, rng):
        firsts = self.first_frames
        known = rng.choice(np.unique(self.classes), KNOWN, replace=False)
        return np.concatenate(
            [
                rng.choice(firsts[self.classes[firsts] == name], EACH, replace=False)
                for name in known
            ]
        )

    def discover(self, labelled):
        """The groups, confidences and kinds of all photos, and those suggested for labelling."""
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        with (out / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            rows = zip(self.files[labelled], self.classes[labelled], strict=True)
            csv.writer(file).writerows([("file", "label"), *rows])
        rows = gcdbench.discover(self.folder, out / "labels.csv", out, **self.options)
        with (out / "label-next.csv").open(encoding="utf-8-sig") as file:
            asked = [name for name, label in csv.reader(file) if not label]
        _, *columns = map(np.array, zip(*rows, strict=True))
        return *columns, np.flatnonzero(np.isin(self.files, asked))

    def accuracy(self, groups, scored):
        return 100 * self.is_matched(groups, scored)[scored].mean()

    def figures(self, seed, advice):
        rng = np.random.default_rng(seed)
        labelled = self.draw(rng)
        groups, confidence, kinds, asked = self.discover(labelled)
        scored, is_named = kinds != "labelled", groups == self.classes
        is_known, sure = np.isin(self.classes, self.classes[labelled]), confidence >= 0.9
        # A known name must be the class. A new group must be the one matched to it.
        is_right = np.where(kinds == "new", self.is_matched(groups, scored), is_named)
        figures = {
            "Groups": len(set(groups)),
            "ALL": self.accuracy(groups, scored),
            "Known names that are right": 100 * is_named[kinds == "known"].mean(),
            "Photos of known classes that get their name": 100 * is_named[is_known & scored].mean(),
            "Photos at 0.9 or more": 100 * sure[scored].mean(),
            "Of those, right": 100 * is_right[sure & scored].mean(),
        }
        if advice:
            drawn = rng.choice(np.flatnonzero(scored), MORE, replace=False)
            scored[asked] = scored[drawn] = False  # No label is scored as a gain of its own.
            for name, more in (("suggested", asked), ("random", drawn)):
                after = self.discover(np.concatenate([labelled, more]))[0]
                gain = self.accuracy(after, scored) - self.accuracy(groups, scored)
                figures[f"Gain from {MORE} {name} labels"] = gain
        return figures

    def is_matched(self, groups, scored):
        found, true = (np.unique(each, return_inverse=True)[1] for each in (groups, self.classes))
        overlap = np.zeros((max(found.max(), true.max()) + 1,) * 2)
        np.add.at(overlap, (found[scored], true[scored]), 1)
        return linear_sum_assignment(overlap, maximize=True)[1][found] == true


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--advice", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    parser.add_argument("--backbone", default=argparse.SUPPRESS)
    parser.add_argument("--resolution", type=int, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    folder, advice, seeds = map(options.pop, ("folder", "advice", "seeds"))
    with tempfile.TemporaryDirectory() as scratch:
        collection = Collection(folder, scratch, options)
        draws = [collection.figures(seed, advice) for seed in seeds]
    for name in draws[0]:
        values = [draw[name] for draw in draws]
        print(f"{name}: {np.mean(values):.1f} ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
