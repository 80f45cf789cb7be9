"""Predictions files: the columns `index` and `cluster`, one row for each image of U."""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from unicodedata import normalize

import numpy as np

from gcdbench.data.label_marks import is_missing_mark, natural_order
from gcdbench.data.splits import Split
from gcdbench.data.spreadsheets import read_columns, to_csv
from gcdbench.errors import GcdbenchError
from gcdbench.results.matching import LARGEST_SQUARE, Ids
from gcdbench.storage.files import atomic_write

FILE_NAME = "predictions.csv"
# Whole numbers as NumPy, pandas and spreadsheets write them: 7, 7.0, 7,00 or 7.000e+00. Three
# zeros alone may as well mean thousands.
_WHOLE = re.compile(r"[+-]?\d+(?:[.,](?!000$)0*|(?:\.\d*)?e\+?\d\d?)?", re.IGNORECASE | re.ASCII)
_FAILED_NUMBER = re.compile(r"[+-]?(nan|inf|infinity)|n/a|#[a-z/0]+[!?]?", re.IGNORECASE)
_ROUNDED_BY_SPREADSHEET = re.compile(r"\d(?:[.,]\d{1,6})?E\+\d\d")


def write_predictions(path: Path, clusters: Ids, split: Split) -> None:
    rows = zip(split.unlabelled.tolist(), clusters.tolist(), strict=True)
    with atomic_write(path) as file:
        file.write(to_csv(["index", "cluster"], rows).encode())


def _read_file(path: Path) -> dict[int, str]:
    rows = []
    for line, (index, cluster) in read_columns(
        path, ["index"], ["cluster"], is_key=_WHOLE.fullmatch
    ):
        index, cluster = normalize("NFKC", index), normalize("NFKC", cluster)
        if (number := _whole_number(index)) is None:
            raise GcdbenchError(f"{path}, line {line}: the index '{index}' is not a whole number.")
        if not cluster:
            raise GcdbenchError(f"{path}, line {line}: index {index} has no cluster.")
        if _ROUNDED_BY_SPREADSHEET.fullmatch(cluster) and int(cluster[-2:]) > 10:
            raise GcdbenchError(
                f"{path}, line {line}: a spreadsheet has rounded the cluster id to {cluster}, "
                "which may have merged clusters. Save that column as text."
            )
        rows.append((number, cluster))
    if repeated := [i for i, count in Counter(index for index, _ in rows).items() if count > 1]:
        raise GcdbenchError(
            f"{path} has {len(repeated):,} repeated indices, such as {repeated[0]}."
        )
    return dict(rows)


def load_clusters(source: str | Path | Mapping[int, object], split: Split) -> Ids:
    """The cluster of each image of U, as small numbers."""
    predictions = (
        _read_file(Path(source).expanduser()) if isinstance(source, str | Path) else dict(source)
    )
    wanted = split.unlabelled.tolist()
    faults = []
    if missing := set(wanted) - set(predictions):
        faults.append(f"{len(missing):,} missing (such as index {min(missing)})")
    if extra := set(predictions) - set(wanted):
        kind = "labelled" if min(extra) in split.labelled else "not in the split"
        faults.append(f"{len(extra):,} extra (such as index {min(extra)}, which is {kind})")
    if faults:
        raise GcdbenchError(
            f"Predictions need one row for each of the {len(wanted):,} unlabelled images, but "
            f"there are {' and '.join(faults)}. `gcdbench split` lists them; check --protocol, "
            "and --preset if the run used a subsample."
        )
    texts = [str(predictions[index]) for index in wanted]
    numbers = _number_clusters(dict(zip(texts, wanted, strict=True)))
    return np.array([numbers[text] for text in texts], np.int64)


def _number_clusters(texts: Mapping[str, int]) -> dict[str, int]:
    """Small ids keep their values, and others their order, which settles ties in the matching.

    `texts` gives an index of each id, for messages.
    """
    numbers = {text: number for text in texts if (number := _whole_number(text)) is not None}
    words = set(texts) - set(numbers)
    padded = {text for text in numbers if re.match(r"0\d", text)}
    # Ids such as 007 are text, and then NA may be one too.
    failed = {
        w for w in words if _FAILED_NUMBER.fullmatch(w) or (is_missing_mark(w) and not padded)
    }
    if numbers and words and words == failed:
        raise GcdbenchError(
            f"The clusters are numbers except for '{min(words)}', which looks like a missing "
            f"value, as at index {texts[min(words)]}. Give those images a cluster."
        )
    if words or any(str(numbers[text]) in texts for text in padded):  # 007 is not 7.
        ids = {t: str(numbers[t]) if t in numbers and t not in padded else t for t in texts}
        order = {id_: at for at, id_ in enumerate(sorted(set(ids.values()), key=natural_order))}
        return {text: order[id_] for text, id_ in ids.items()}
    if all(0 <= number < LARGEST_SQUARE for number in numbers.values()):
        return numbers
    # Negative ids mark noise. They go last, so that they do not displace the known classes.
    ordered = sorted(set(numbers.values()), key=lambda number: (number < 0, number))
    ranks = {number: rank for rank, number in enumerate(ordered)}
    return {text: ranks[number] for text, number in numbers.items()}


def _whole_number(text: str) -> int | None:
    if not _WHOLE.fullmatch(text):
        return None
    value = Decimal(text.replace(",", "."))
    return int(value) if value == int(value) else None
