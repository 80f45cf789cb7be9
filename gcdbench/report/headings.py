"""Which data sets head a table's columns, in which order and under which names."""

from collections import Counter
from collections.abc import Sequence

from gcdbench.data.catalogue import BENCHMARKS
from gcdbench.report import names
from gcdbench.report.entries import Data, Entry
from gcdbench.report.options import Options
from gcdbench.runtime.console import printable

_DATASETS = {name: benchmark.description for name, benchmark in BENCHMARKS.items()} | {
    "cub50": "CUB-50",
    "cifar100-dev": "CIFAR-100-dev",
    "digits": "Digits",
}
_BACKBONES = {"dino": "DINO", "dinov2": "DINOv2", "dinov2-reg": "DINOv2-reg", "clip": "CLIP"}


def dataset_in_print(name: str) -> str:
    return _DATASETS.get(name, name)


def backbone_in_print(name: str) -> str:
    return _BACKBONES.get(name, name)


def chosen_datasets(options: Options, known: set[str]) -> dict[str, str]:
    """In the user's order, each with the name that the user gave it, if any."""
    texts = names.listed(options.datasets, known)
    return dict(names.split_new_name(text, known.__contains__) for text in texts)


def data_titles(entries: Sequence[Entry], options: Options) -> dict[Data, str]:
    """A paper's table keeps a column for a chosen data set that none of its rows has."""
    columns = {entry.data for entry in entries}
    copies = Counter(data.name for data in columns)
    chosen = chosen_datasets(options, set(copies))
    if options.is_for_paper:
        columns |= {Data(name) for name in chosen if name not in copies}
    places = {name: place for place, name in enumerate(chosen)}
    titles = {}
    for data in sorted(columns, key=lambda data: (places.get(data.name, len(places)), data)):
        usual = dataset_in_print(data.name) if options.is_for_paper else data.name
        copy = f" #{data.fingerprint[:3]}{data.fingerprint[-3:]}" * (copies[data.name] > 1)
        titles[data] = printable((chosen.get(data.name) or usual) + copy)
    return titles
