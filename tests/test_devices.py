"""Each device's own paths against the CPU's plain ones. On a CPU, that tries the comparisons."""

import numpy as np
import pytest
import torch

import gcdbench
from gcdbench.backbones.catalogue import BACKBONES, TINY
from gcdbench.backbones.trunk import Trunk
from gcdbench.plugin import Index, kmeans, semi_supervised_kmeans, ward
from gcdbench.results.matching import matched_accuracy
from gcdbench.runtime.compiling import agree, compiled_if_possible
from gcdbench.runtime.compute import choose_compute
from gcdbench.runtime.graphs import while_recording
from helpers import CPU, blobs, solved, tiny_job, tiny_problem


@pytest.mark.parametrize("name", ["gcd", "simgcd", "cms", "vlm-ncd", "uno+"])
def test_the_usual_precision_gives_about_the_losses_of_fp32_on_a_cpu(device, name):
    def losses(compute):
        job = tiny_job(name, tiny_problem(compute=compute), epochs=2, batch_size=20, lr=1e-4)
        return [epoch.loss for epoch in solved(job)[0].curve]

    assert losses(choose_compute(device)) == pytest.approx(losses(CPU), rel=0.03)


@pytest.mark.parametrize("queries", [50, 3000])
def test_each_form_of_the_index_finds_what_faiss_finds_on_a_cpu(device, queries):
    vectors, asked = blobs(0, 2000, width=32)[0], blobs(1, queries, width=32)[0]
    distances, rows = Index(vectors).search(asked, 5)
    index = Index(vectors.to(device))
    with while_recording():
        in_a_step = index.search(asked.to(device), 5)
    for found in (index.search(asked.to(device), 5), in_a_step):
        torch.testing.assert_close(found[0].cpu(), distances, atol=1e-4, rtol=0)
        assert (found[1].cpu() == rows).float().mean() > 0.995


@pytest.mark.parametrize(
    "cluster",
    [
        lambda x, _: kmeans(x, 6).clusters.cpu().numpy(),
        lambda x, y: semi_supervised_kmeans(x, y, 6, starts=10).clusters.cpu().numpy(),
        lambda x, y: semi_supervised_kmeans(x, y, 6, 0, 2, 10, 10).clusters.cpu().numpy(),
        lambda x, _: ward(x).cut(6),
    ],
    ids=["plain", "semi-supervised", "balanced", "ward"],
)
def test_clustering_finds_the_classes_as_on_a_cpu(device, cluster):
    features, classes = blobs(0, 3000, width=32, noise=0.9)
    labels = classes.where((classes < 3) & (torch.arange(3000) < 1500), -1)
    found = cluster(features.to(device), labels.to(device))
    assert matched_accuracy(found, cluster(features, labels)) > 0.995
    assert matched_accuracy(found, classes.numpy()) > 0.9


def test_the_compiled_trunk_and_blocks_give_the_plain_values(device, monkeypatch, capsys):
    if device == "cpu":  # A CPU never compiles in a run, and may have no compiler.
        compile_ = torch.compile
        monkeypatch.setattr(torch, "compile", lambda f, **how: compile_(f, backend="eager", **how))
    compute, outcomes = choose_compute(device), []
    for compiles in (False, True):
        trunk = Trunk(BACKBONES[TINY], 16, compute, compiles)
        pixels = torch.linspace(-2, 2, 5 * 768, device=device).view(5, 3, 16, 16)
        tokens = trunk.tokens(pixels, trunk.shape.cut(1), torch.float32).requires_grad_()
        with compute.autocast():
            block = trunk.model.blocks[1]
            output = trunk.halves[1](block, trunk.halves[0](block, tokens))
        outcomes.append([tokens, output, *torch.autograd.grad(output.square().sum(), tokens)])
    assert all(map(agree, *outcomes))
    assert "uncompiled" not in capsys.readouterr().err


def test_a_compiled_function_that_gives_other_values_is_dropped(monkeypatch, capsys):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: lambda x: 3 * x)
    double = compiled_if_possible(lambda x: 2 * x)
    assert (double(torch.tensor(1)), double(torch.tensor(2))) == (2, 4)
    assert capsys.readouterr().err.count("gave other values") == 1


def test_a_whole_command_leaves_a_model_that_a_cpu_can_use(device, photos):
    options = {"backbone": TINY, "settings": {"all.epochs": 2}, "assign": "graph-gcd"}
    results = gcdbench.run("simgcd,fsgcd", photos, device=device, **options)
    assert len(results) == 4
    here, there = (gcdbench.load_model(results[0], device=d).embed(photos) for d in (device, "cpu"))
    np.testing.assert_allclose(here, there, atol=0.05)
