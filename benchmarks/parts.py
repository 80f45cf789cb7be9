"""Clustering, caption encoding and start-up, each beside its plain counterpart.

python benchmarks/parts.py kmeans sklearn ward startup tables
python benchmarks/parts.py captions --captions FILE
"""

import argparse
import sys
from pathlib import Path

import open_clip
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from blobs import blobs, half_labelled
from gcdbench import plugin
from gcdbench.backbones.catalogue import BACKBONES
from gcdbench.backbones.text import TextEncoder
from gcdbench.data.corpora import open_corpus
from gcdbench.parts.captions import shards
from gcdbench.plugin import semi_supervised_kmeans, ward
from gcdbench.results.schema import EpochRecord
from gcdbench.results.store import read_results, save_result
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.process import borrowed_process
from timing import GCDBENCH, empty_cache, measured, print_ratio, timed

ITERATIONS = 10  # The official program's default. Both sides run the same number.
timed_as_in_a_run = borrowed_process()(timed)


def plain_kmeans(features, labels, k):
    """Distances by broadcasting, and all of them again for each seed, as officially."""

    def distances(centres):
        return torch.cat([(rows[:, None] - centres).square().sum(2) for rows in free.split(1024)])

    free, members = features[labels < 0], labels.clone()
    centres = torch.stack([features[labels == c].mean(0) for c in range(labels.max() + 1)])
    while len(centres) < k:
        centres = torch.cat([centres, free[distances(centres).amin(1).multinomial(1)]])
    for _ in range(ITERATIONS):
        members[labels < 0] = distances(centres).argmin(1)
        inertia = (features - centres[members]).square().sum()
        centres = torch.stack([features[members == c].mean(0) for c in range(k)])
    return float(inertia)


def kmeans(options):
    features, labels = half_labelled(50_000)
    baseline, inertia = timed(plain_kmeans, features, labels, 100)
    ours, found = timed_as_in_a_run(semi_supervised_kmeans, features, labels, 100, 0, 1, ITERATIONS)
    print_ratio(
        "Semi-supervised k-means",
        baseline,
        ours,
        f"(inertia {inertia:.0f} and {found.inertia:.0f})",
    )


def beside_sklearn(options):
    """Ten starts each. Semi-supervised k-means has its usual hundred."""
    features, labels = half_labelled(50_000)
    baseline, theirs = timed(KMeans(100, n_init=10, random_state=0).fit_predict, features.numpy())
    ours, found = timed_as_in_a_run(plugin.kmeans, features, 100)
    print_ratio("k-means", baseline, ours, f"(ARI {adjusted_rand_score(theirs, found.clusters)})")
    anchored, _ = timed_as_in_a_run(semi_supervised_kmeans, features, labels, 100)
    print_ratio("k-means beside semi-supervised k-means", anchored, ours)


def ward_tree(options):
    features, _ = blobs(20_000)
    baseline, theirs = timed(lambda: fcluster(linkage(features, "ward"), 100, "maxclust"))
    ours, clusters = timed_as_in_a_run(lambda: ward(features).cut(100))
    print_ratio("Ward", baseline, ours, f"(ARI {adjusted_rand_score(theirs, clusters)})")


@torch.no_grad()
def captions(options):
    """Padded encoding costs the same for any caption, so a twentieth is timed and scaled up."""
    texts = list(open_corpus(options.captions, limit=20_000))
    model = open_clip.create_model("ViT-B-16-quickgelu", pretrained="openai").eval()
    sample = texts[::20]

    def padded():
        return torch.cat([model.encode_text(t, True) for t in open_clip.tokenize(sample).split(64)])

    baseline, theirs = timed(padded)
    encoder = TextEncoder(BACKBONES["clip"], choose_compute("cpu", "fp32"))
    encoder.encode(texts[:1])
    ours, vectors = timed_as_in_a_run(
        lambda: torch.cat([encoder.encode(shard) for shard in shards(texts)])
    )
    gap = (vectors[::20] - theirs).abs().max()
    print_ratio(
        f"{len(texts):,} captions",
        baseline * len(texts) / len(sample),
        ours,
        f"(largest difference {gap:.0e})",
    )


def fastest(*command):
    return min(measured(*command)[0] for _ in range(3))


def write_results(folder, count, epochs=None):
    """Copies of stored results under other seeds, with curves of this length if it is given."""
    stored, _ = read_results(Path(__file__).parents[1] / "tests" / "stored_results")
    terms = dict.fromkeys(["info_nce", "sup_con", "distillation"], 0.123456)
    curve = [EpochRecord(stage="epochs", epoch=n + 1, loss=1 / 3, terms=terms) for n in range(200)]
    for number in range(count):
        result = stored[number % len(stored)]
        run = result.run.model_validate(result.run.model_dump() | {"seed": number})
        changes = {"run": run} | ({"curve": curve[:epochs]} if epochs else {})
        save_result(result.model_copy(update=changes), Path(folder))


def tables(options):
    for epochs in (None, 200):
        with empty_cache() as folder:
            write_results(folder, 3000, epochs)
            for format in ("rich", "latex", "html"):
                seconds, _ = measured(*GCDBENCH, "table", "--results", folder, "--format", format)
                curves = f", each of {epochs} epochs" if epochs else ""
                print(f"{format} of 3,000 results{curves}: {seconds:.1f} s", flush=True)


def startup(options):
    with empty_cache() as folder:
        write_results(folder, 1000)
        baseline = fastest(sys.executable, "-c", "import torch")
        for command in (
            ["--help"],
            ["list", "methods"],
            ["list", "datasets"],
            ["table", "--results", folder],
        ):
            print_ratio(f"gcdbench {' '.join(command[:2])}", baseline, fastest(*GCDBENCH, *command))


if __name__ == "__main__":
    benchmarks = {
        "kmeans": kmeans,
        "sklearn": beside_sklearn,
        "ward": ward_tree,
        "captions": captions,
        "startup": startup,
        "tables": tables,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=benchmarks)
    parser.add_argument("--captions", default="coco")
    arguments = parser.parse_args()
    for name in arguments.names:
        benchmarks[name](arguments)
