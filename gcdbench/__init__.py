"""Fair, fast comparisons of category-discovery methods."""

from gcdbench.api import Results, RunsFailed, load_results, run, score, split
from gcdbench.errors import GcdbenchError

__all__ = ["GcdbenchError", "Results", "RunsFailed", "load_results", "run", "score", "split"]
