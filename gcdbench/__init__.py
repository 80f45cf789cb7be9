"""Fair, fast comparisons of category-discovery methods."""

from gcdbench.api import (
    Results,
    RunsFailed,
    discover,
    export,
    load_model,
    load_results,
    predict,
    rerun,
    run,
    score,
    split,
    tune,
)
from gcdbench.errors import GcdbenchError

__all__ = [
    "GcdbenchError",
    "Results",
    "RunsFailed",
    "discover",
    "export",
    "load_model",
    "load_results",
    "predict",
    "rerun",
    "run",
    "score",
    "split",
    "tune",
]
