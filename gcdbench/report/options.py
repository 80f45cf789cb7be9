"""What a user asks of a table."""

from collections.abc import Sequence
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


@dataclass(frozen=True)
class Options:
    """An empty filter lets everything through."""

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

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise unknown("metric", self.metric, METRICS)
        if self.metric != "standard" and (self.oracle or self.published):
            raise GcdbenchError("Curves and published figures have only the standard metric.")
