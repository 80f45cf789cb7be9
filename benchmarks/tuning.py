"""How well `validation` ranks settings, against the ranking that the hidden labels give.

It takes the options of `gcdbench run`, with a grid:

python benchmarks/tuning.py --dataset cub50 --methods graph-gcd --set graph-gcd.neighbours=3,10,30
"""

import json
import subprocess
import sys
import tempfile

from scipy.stats import spearmanr

import gcdbench
from timing import GCDBENCH

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        options = ["--protocol", "validation,standard", "--no-save", "--results", folder]
        subprocess.run([*GCDBENCH, "run", *sys.argv[1:], *options], check=True, stdout=sys.stderr)
        rows = json.loads(gcdbench.load_results(folder).table("json"))
    guessed, true = (
        {row["changed"]: row["all"] for row in rows if row["protocol"] == protocol}
        for protocol in ("validation", "standard")
    )
    agreement = spearmanr([guessed[name] for name in true], list(true.values())).statistic
    print(
        f"{len(true)} settings, Spearman {agreement:.2f}. True ALL: "
        f"chosen {true[max(guessed, key=guessed.get)]:.1f}, best {max(true.values()):.1f}, "
        f"mean {sum(true.values()) / len(true):.1f}, worst {min(true.values()):.1f}"
    )
