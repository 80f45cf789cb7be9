"""One run from a cold cache, alone and then beside one process that keeps a core busy.

python benchmarks/busy.py
python benchmarks/busy.py --methods simgcd,cms,ss-kmeans
"""

import subprocess
import sys

from timing import GCDBENCH, empty_cache, measured


def seconds():
    options = ["--dataset", "digits", "--methods", "fsgcd", *sys.argv[1:]]
    with empty_cache() as folder:
        return measured(*GCDBENCH, "run", "--results", folder, *options)[0]


if __name__ == "__main__":
    alone = seconds()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = seconds()
        finally:
            busy.kill()
    print(f"Alone {alone:.1f} s, beside a busy process {beside:.1f} s, {beside / alone:.2f}x")
