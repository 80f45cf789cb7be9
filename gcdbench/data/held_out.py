"""A data set's test images, which no method trains on."""

import numpy as np

from gcdbench.data.dataset import Dataset
from gcdbench.data.presets import Preset
from gcdbench.data.splits import Split, subsample
from gcdbench.errors import GcdbenchError


def held_out_split(split: Split, preset: Preset) -> Split:
    """All of them unlabelled, with the classes numbered as in `split`."""
    name = split.dataset.name
    if not split.dataset.read_held_out:
        raise GcdbenchError(
            f"--test needs held-out images, and {name} has none. Your own data has them as class "
            "folders in test/ beside train/, or in a list's `split` column."
        )
    try:
        labels, names, images = split.dataset.read_held_out()
    except (GcdbenchError, FileNotFoundError) as error:
        raise GcdbenchError(f"--test cannot read the held-out images of {name}. {error}") from error
    numbers = {each: number for number, each in enumerate(split.class_names)}
    if not len(labels):
        raise GcdbenchError(f"--test needs held-out images, and this copy of {name} has none.")
    if strangers := [each for each in names if each not in numbers]:
        raise GcdbenchError(
            f"The class '{strangers[0]}' of {name} has held-out images, but no training image."
        )
    targets = np.array([numbers[each] for each in names], np.int64)[labels]
    whole = Split(
        Dataset(name, targets, split.class_names, images),
        split.protocol,
        np.arange(len(targets)),
        targets,
        np.zeros(len(targets), bool),
        split.class_names,
        split.num_known,
        only_new=False,
    )
    return subsample(whole, preset)
