"""The output folder of `discover`: writing a run's files, and reading an earlier run's answers."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np

from gcdbench.data.spreadsheets import to_csv
from gcdbench.discovery.model import FILE_NAME as MODEL
from gcdbench.discovery.model import Model
from gcdbench.discovery.review import OUTPUTS, Review, page_files
from gcdbench.discovery.table import FILE_NAME as TABLE
from gcdbench.discovery.table import as_csv
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import notice
from gcdbench.storage.files import atomic_write

TO_LABEL, NAMES = "label-next.csv", "suggested-names.csv"


def write(out: Path, model: Model, review: Review) -> None:
    """An earlier run's files move aside together, before any new one appears."""
    names = (MODEL, TABLE, TO_LABEL, NAMES, *OUTPUTS)
    if earlier := [out / name for name in names if (out / name).exists()]:
        archive = next(path for n in count(1) if not (path := out / f"earlier-{n}").exists())
        archive.mkdir()
        for path in earlier:
            path.rename(archive / path.name)
        notice(f"The earlier output is now in {archive}")
    for name, content in _files(model, review):
        with atomic_write(out / name) as file:
            file.write(content)


def _files(model: Model, review: Review) -> Iterator[tuple[str, bytes]]:
    rows = review.rows
    yield MODEL, model.to_bytes()  # Before the table, for `earlier_guesses`.
    yield TABLE, as_csv(rows).encode()
    # With the labels so far, it is a whole labels file once its blanks are filled.
    to_label = [(rows[at].file, "") for at in review.to_label]
    to_label += [(row.file, row.group) for row in rows if row.kind == "labelled"]
    yield TO_LABEL, to_csv(("file", "label"), to_label).encode()
    if review.suggested_names:
        names = [(group, name) for group, own in review.suggested_names.items() for name in own]
        yield NAMES, to_csv(("group", "model-made suggestion"), names).encode()
    yield from page_files(review)


def earlier_guesses(table: Path, out: Path) -> dict[int, str] | None:
    """The group of each unlabelled content key, in the run that most likely wrote a table.

    A labelled photo is left out: a later run may have its label from this very table, whose
    correction would then pass for a guess.
    """
    if table.name == TABLE and (table.parent / MODEL).is_file():
        path: Path | None = table.parent / MODEL
    else:
        times = {
            path: path.stat().st_mtime_ns
            for folder in (table.parent, out)
            for path in (*folder.glob(MODEL), *folder.glob(f"earlier-*/{MODEL}"))
        }
        before = (path for path, time in times.items() if time <= table.stat().st_mtime_ns)
        path = max(before, key=times.__getitem__, default=None)
    with suppress(GcdbenchError):  # Without a model, no correction is lost either.
        if path:
            model = Model.load(path.parent)
            keys = model.seen_keys[~model.seen_labelled].numpy().view(np.uint64).tolist()
            groups = model.seen_groups[~model.seen_labelled].tolist()
            return {key: model.about.groups[group] for key, group in zip(keys, groups, strict=True)}
    return None
