"""Every step of a paper's workflow, timed through the CLI and through the Python API.

python benchmarks/workflow.py [IMAGES ...]

The images are generated and the backbone is tiny, so the times are gcdbench's own. A command also
pays for starting Python and importing its libraries, which the API's first step has already done.
"""

import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

import gcdbench
from timing import GCDBENCH, empty_cache, measured, timed

CLASSES, SIDE = 20, 48
COMMON = {"dataset": "../list.csv", "preset": "fast", "backbone": "random-tiny", "resolution": 32}
TRAINED = COMMON | {"methods": "simgcd"}
SHORT, GRID = {"simgcd.epochs": 2}, {"simgcd.epochs": 2, "simgcd.lr": [0.01, 0.03, 0.1]}


def write_photos(folder, count):
    """A list with a fifth of its images held out, and five labels for half of the classes."""
    rng = np.random.default_rng(count)
    patterns = rng.uniform(60, 200, (CLASSES, 3, 3, 3)).repeat(SIDE // 3, 1).repeat(SIDE // 3, 2)
    rows, labels = ["file,label,split"], ["file,label"]
    (folder / "photos").mkdir()
    for number in range(count):
        turn, kind = divmod(number, CLASSES)
        pixels = (patterns[kind] + rng.normal(0, 30, patterns.shape[1:])).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / f"{number}.jpg")
        rows.append(f"photos/{number}.jpg,c{kind},{'train' if turn % 5 else 'test'}")
        if turn < 5 and kind < CLASSES // 2:
            labels.append(f"{number}.jpg,c{kind}")
    (folder / "list.csv").write_text("\n".join(rows))
    (folder / "labels.csv").write_text("\n".join(labels))


def flags(options):
    for key, value in options.items():
        if key == "settings":
            for name, values in value.items():
                yield from ("--set", f"{name}={','.join(map(str, np.atleast_1d(values)))}")
        else:
            yield from [f"--{key}"] if value is True else [f"--{key}", value]


def step(command, *arguments, **options):
    """A command, and the call that has its name and arguments."""
    words = [command, *arguments, *flags(options)]
    return words, lambda: getattr(gcdbench, command)(*arguments, **options)


def steps():
    """They run in a folder beside the photos, and each may use what the earlier ones made."""
    yield "run", *step("run", **TRAINED, settings=SHORT)
    result = next(Path("results").glob("*/simgcd-*.json"))
    yield "run, already done", *step("run", **TRAINED, settings=SHORT)
    yield "--test", *step("run", **TRAINED, settings=SHORT, test=True)
    yield "--assign graph-gcd", *step("run", **TRAINED, settings=SHORT, assign="graph-gcd")
    yield "graph-tune", *step("run", **COMMON, methods="graph-tune")
    yield "tune, three values", *step("tune", **TRAINED, settings=GRID)
    yield "rerun", *step("rerun", result)
    yield "predict", *step("predict", result, "../photos")
    for file in ("predictions.csv", "features.npz"):
        yield f"export {file}", *step("export", result, output=file)
    for kind in ("latex", "html"):
        yield f"table, {kind}", ["table", "--format", kind], lambda k=kind: results().table(k)
    plot = ["plot", "--x", "simgcd.lr", "--protocol", "validation", "-o", "lr.pdf"]
    yield "plot", plot, lambda: results().plot("simgcd.lr", "lr.pdf", protocols=["validation"])
    options = {"labels": "../labels.csv", "out": "found", "backbone": "random-tiny"}
    yield "discover", *step("discover", "../photos", **options, resolution=32)
    yield "predict, after discover", *step("predict", "found", "../photos")


def results():
    return gcdbench.load_results()


def through(way, folder):
    (folder / way).mkdir()
    with chdir(folder / way), empty_cache():
        for name, words, call in steps():
            yield name, measured(*GCDBENCH, *words)[0] if way == "cli" else timed(call)[0]


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (1000, 10_000)):
        with empty_cache() as scratch:
            write_photos(Path(scratch), count)
            cli, api = (dict(through(way, Path(scratch))) for way in ("cli", "api"))
        for name in cli:
            print(f"{count:,} images, {name}: CLI {cli[name]:.1f} s, API {api[name]:.1f} s")
