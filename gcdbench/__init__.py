"""Fair, fast comparisons of category-discovery methods."""

from gcdbench.api import Results, RunsFailed, discover, load_results, predict, run, score, split
from gcdbench.errors import GcdbenchError

__all__ = [
    "GcdbenchError",
    "Results",
    "RunsFailed",
    "discover",
    "load_results",
    "predict",
    "run",
    "score",
    "split",
]
