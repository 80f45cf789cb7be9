"""What a user asks of a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gcdbench.errors import GcdbenchError, unknown

ACCURACIES = ("all", "old", "new")
METRICS = {
    "standard": ACCURACIES,
    "balanced": ACCURACIES,
    "two-matchings": ACCURACIES,
    "pinned": ACCURACIES,
    "nmi": ("nmi",),
    "ari": ("ari",),
    "clustering": ("nmi", "ari", "calinski_harabasz"),
}
AS = " as "  # Between a name and the user's own for it. Row names hold "=", and lists commas.
PAPER_OPTIONS = (
    "rows",
    "highlight",
    "mean",
    "ablation",
    "columns",
    "compact",
    "no_spread",
    "caption",
    "label",
)
_LISTS = (
    "datasets",
    "protocols",
    "presets",
    "backbones",
    "methods",
    "rows",
    "highlight",
    "columns",
)


@dataclass(frozen=True)
class Options:
    """An empty filter lets everything through.

    A list may be given as one text. `datasets`, `rows` and `columns` take "NAME as NEW NAME", or a
    mapping from names to new names.
    """

    datasets: Sequence[str] = ()
    protocols: Sequence[str] = ()
    presets: Sequence[str] = ()
    backbones: Sequence[str] = ()
    methods: Sequence[str] = ()
    metric: str = "standard"
    oracle: bool = False
    published: bool = False
    all_engines: bool = False  # Keep the results that a run with today's engine has replaced.
    local_files: Path | None = None  # The results folder, for the HTML page's pictures.
    board: str = ""  # Only the tables with this in their title.
    rows: Sequence[str] = ()
    highlight: Sequence[str] = ()
    mean: bool = False
    ablation: bool = False
    columns: Sequence[str] = ()  # Of an ablation's settings.
    compact: bool = False
    no_spread: bool = False
    caption: str = ""
    label: str = ""

    @property
    def is_for_paper(self) -> bool:
        return any(getattr(self, name) for name in PAPER_OPTIONS)

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, _as_list(getattr(self, name)))
        if self.columns and not self.ablation:
            raise GcdbenchError("--column names a setting of an ablation, so it needs --ablation.")
        if not re.fullmatch(r"[\w:./+-]*", self.label, re.ASCII):
            raise GcdbenchError(
                f"A label holds only letters, digits and _:./+-, unlike '{self.label}'."
            )
        if self.metric not in METRICS:
            raise unknown("metric", self.metric, METRICS)
        if self.metric != "standard" and (self.oracle or self.published):
            raise GcdbenchError("Curves and published figures have only the standard metric.")


def _as_list(given: str | Sequence[str] | Mapping[str, str | None] | None) -> Sequence[str]:
    if isinstance(given, Mapping):
        return [f"{name}{AS}{new}" if new else name for name, new in given.items()]
    return [given] if isinstance(given, str) else given or ()
