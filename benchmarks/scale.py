"""Time and peak memory on large generated inputs. Each measurement is a process of its own.

python benchmarks/scale.py features files collection photos steps ward corpus
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import gcdbench
from blobs import blobs
from gcdbench.data.corpora import Corpus
from gcdbench.discovery.photos import Photos
from gcdbench.parts.captions import retrieve
from gcdbench.plugin import unit, ward
from gcdbench.runtime.process import borrowed_process
from timing import GCDBENCH, empty_cache, measured

CHILD = [sys.executable, __file__, "--child"]


def report(work, *command):
    seconds, gigabytes = measured(*command)
    print(f"{work}: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)


def features(folder):
    """A job the size of ImageNet-100."""
    vectors, labels = blobs(127_000)
    np.savez(folder / "large.npz", features=vectors, labels=labels)
    data = ["--dataset", folder / "large.npz"]
    report("Split 127,000 x 768", *GCDBENCH, "split", *data)
    for method in (["kmeans"], ["ss-kmeans", "--set", "ss-kmeans.starts=10"]):
        report(
            f"Run {method[0]}", *GCDBENCH, "run", *data, "--results", folder, "--methods", *method
        )
    report("Score", *GCDBENCH, "score", next(folder.rglob("predictions.csv")), *data)


def write_files(folder):
    rng = np.random.default_rng(0)
    for number in range(100_000):
        (parent := folder / "files" / str(number % 100)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
            parent / f"{number}.jpg"
        )


def files(folder):
    write_files(folder)
    for attempt in ("first", "again"):
        report(f"Split 100,000 files, {attempt}", *GCDBENCH, "split", "--dataset", folder / "files")


def collection(folder):
    """`discover`, with generated features of the default's width in place of cached ones."""
    write_files(folder)
    for attempt in ("first", "again"):
        report(f"Discover in 100,000 files, {attempt}", *CHILD, "collection", folder)


def discover(folder):
    features, classes = blobs(100_000)
    photos = Photos.read(folder / "files")
    names = np.array(photos.names)[photos.images.content_keys().argsort()]
    labels = [f"{name},{c}" for c in range(10) for name in names[np.asarray(classes) == c][:5]]
    (folder / "labels.csv").write_text("\n".join(["file,label", *labels]))
    with patch("gcdbench.discovery.workflow._features", return_value=unit(features)):
        del features
        gcdbench.discover(folder / "files", folder / "labels.csv", folder / "out")


def photos(folder):
    """The same pictures as 12-megapixel JPEGs and as small ones, to show what decoding costs."""
    for name, size in (("small", (400, 300)), ("large", (4000, 3000))):
        rng = np.random.default_rng(0)
        for number in range(100):
            (parent := folder / name / str(number % 4)).mkdir(parents=True, exist_ok=True)
            texture = Image.fromarray(rng.integers(256, size=(300, 400, 3), dtype=np.uint8))
            texture.resize(size, Image.Resampling.BILINEAR).save(
                parent / f"{number}.jpg", quality=90
            )
        run = ["run", "--methods", "ss-kmeans", "--preset", "paper", "--results", folder]
        report(f"ss-kmeans on 100 {name} photos", *GCDBENCH, *run, "--dataset", folder / name)


def steps(folder):
    """The methods that keep the most for their backward pass, at 224 px in fp32. A second step
    peaks higher than the first."""
    rng = np.random.default_rng(0)
    for method, count, more in (
        ("fsgcd", 32, ["--set", "fsgcd.pretrain=false"]),
        ("selex", 128, []),
    ):
        for number in range(count):
            (parent := folder / method / str(number % 4)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(
                parent / f"{number}.png"
            )
        options = ["--preset", "paper", "--precision", "fp32", "--set", "all.epochs=2", *more]
        report(
            f"Two full batches of {method}",
            *GCDBENCH,
            "run",
            "--methods",
            method,
            "--dataset",
            folder / method,
            "--results",
            folder,
            *options,
        )


def in_children(name, sizes):
    def run(folder):
        for size in sizes:
            report(f"{name} on {size:,}", *CHILD, name, size)

    return run


def child(name, argument):
    if name == "collection":
        discover(Path(argument))
    elif name == "ward":
        points = blobs(int(argument))[
            0
        ]  # First, so that the generator's scratch memory is given back.
        with borrowed_process():
            ward(points).cut(100)
    else:  # Random vectors stand in for the text encoder, whose memory does not depend on the size.
        corpus = Corpus("generated", lambda: (f"caption number {n}" for n in range(int(argument))))
        queries = unit(torch.randn(2000, 512))
        with borrowed_process():
            retrieve(queries, corpus, lambda shard: unit(torch.randn(len(shard), 512)), 4)


if __name__ == "__main__":
    benchmarks = {
        "features": features,
        "files": files,
        "collection": collection,
        "photos": photos,
        "steps": steps,
        "ward": in_children("ward", (50_000, 127_000)),
        "corpus": in_children("corpus", (100_000, 1_000_000)),
    }
    if sys.argv[1:2] == ["--child"]:
        child(sys.argv[2], sys.argv[3])
    else:
        for wanted in sys.argv[1:] or benchmarks:
            with empty_cache() as scratch:
                benchmarks[wanted](Path(scratch))
