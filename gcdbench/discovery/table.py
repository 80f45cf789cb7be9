"""Where each photo went, as rows and as CSV."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gcdbench.data.spreadsheets import to_csv

FILE_NAME = "groups.csv"


class Placed(NamedTuple):
    file: str  # Within the folder of photos.
    group: str
    confidence: float
    kind: Literal["labelled", "known", "new", "none"]


class Predicted(NamedTuple):
    """By the model of a run."""

    file: str
    cluster: int
    group: str
    kind: Literal["known", "new"]


def as_csv(rows: Sequence[Placed] | Sequence[Predicted]) -> str:
    return to_csv(rows[0]._fields, rows)
