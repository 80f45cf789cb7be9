"""Each method against its paper's equations, on the tiny backbone."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import equations
from equations import mean, other
from gcdbench.plugin import Draw, unit
from gcdbench.results.matching import matched_accuracy
from gcdbench.training.step import host_half
from gcdbench_methods.selex import Level, coarse_levels
from helpers import (
    assert_same_loss_and_gradients,
    batch_of,
    blobs,
    built,
    first_batch,
    solved,
    tiny_job,
    tiny_problem,
)


def same(method, ours, expected, tolerance=1e-4):
    assert_same_loss_and_gradients(ours, expected, method.parameters(), tolerance)


@pytest.mark.parametrize(("name", "weight"), [("gcd", 0.35), ("vlm-ncd", 0.25)])
def test_gcd_loss(name, weight):
    method, batch = first_batch(name)
    z = equations.wide_head(method.head, method.encoder(batch.views))
    same(method, method.loss(batch), equations.gcd(z, batch.labels, weight), 1e-3)


@pytest.mark.parametrize(("epoch", "teacher"), [(0, 0.07), (10, 0.07 - 0.3 / 29), (50, 0.04)])
def test_simgcd_loss(epoch, teacher):
    method, batch = first_batch("simgcd", epoch_number=epoch, entropy_weight=2)
    h, y, rows = method.encoder(batch.views), batch.labels, range(24)
    c = unit(h) @ unit(method.prototypes.weight).T
    p, q = (c / 0.1).softmax(1), (c / teacher).softmax(1).detach()
    supervised = mean([-p[i, y[i]].log() for i in rows if y[i] >= 0])
    distilled = mean([-(q[other(i, 24)] * p[i].log()).sum() for i in rows])
    entropy = math.log(6) + (p.mean(0) * p.mean(0).log()).sum()
    contrastive = equations.gcd(unit(method.projector(h)), y)
    same(
        method,
        method.loss(batch),
        0.65 * (distilled + 2 * entropy) + 0.35 * supervised + contrastive,
    )


def test_simgcd_decays_no_bias_or_gain():
    method, batch = first_batch("simgcd")
    groups = batch.epoch.stage.optimiser(list(method.parameters())).param_groups
    assert {(p.ndim, g["weight_decay"]) for g in groups for p in g["params"]} == {(2, 5e-5), (1, 0)}


def test_cms_loss():
    method, batch = first_batch("cms")
    method.head[0][0].weight.data *= 30  # Spread the rows, so that rounding cannot reorder them.
    method.fill_bank(batch.epoch)
    v, bank = unit(method.head(method.encoder(batch.views))), method.bank.vectors
    assert len(bank) == 120
    u = torch.stack([0.5 * row + 0.5 * bank[(bank @ row).topk(9).indices[1:]].mean(0) for row in v])
    z = u / u.norm(dim=1, keepdim=True).detach()
    s, rows = (z @ z.T / 0.3).exp(), range(24)
    shifted = mean(
        [
            -(s[i, other(i, 24)] / sum(s[i, j] for j in rows if j not in (i, other(i, 24)))).log()
            for i in rows
        ]
    )
    same(
        method, method.loss(batch), 0.65 * shifted + 0.35 * equations.sup_con(v @ v.T, batch.labels)
    )


def test_cms_keeps_the_round_that_is_best_on_the_labelled_images():
    [solution] = solved(tiny_job("cms"))
    method, labels = solution.method, solution.method.task.labels.numpy()
    with torch.no_grad():
        v = method.project(method.encoder.embed())
    best, stale = 0, 0
    while stale < 2:
        clusters = fcluster(linkage(v, "ward"), 6, "maxclust")
        score = matched_accuracy(clusters[labels >= 0], labels[labels >= 0])
        stale = 0 if score > best else stale + 1
        if score >= best:
            best, kept = score, clusters
        nearest = (
            torch.cdist(v.double(), v.double()).fill_diagonal_(9).topk(8, largest=False).indices
        )
        v = unit(0.5 * v + 0.5 * v[nearest].mean(1))
    assert adjusted_rand_score(kept, solution.assignment.clusters) == 1


@pytest.mark.parametrize("affinity_grad", ["both", "none"])
def test_fsgcd_second_stage_loss(affinity_grad):
    method, batch = first_batch("fsgcd", affinity_grad=affinity_grad)
    twin, labels = copy.deepcopy(batch.epoch.rng), method.pseudo_labels[batch.views.images]
    batch = host_half(Draw(batch.images, batch.views, batch.epoch), method.task._context)
    free = np.flatnonzero(labels < 0)
    assert len(free) > 2
    views = replace(batch.epoch, rng=twin).views(method.neighbour[batch.images[labels[:12] < 0]], 2)
    z, w = (unit(method.head(method.encoder(each))) for each in (batch.views, views))
    offsets, count = twin.integers(1, len(free), len(free)), len(free)
    transfer = mean(
        [
            equations.triplet(z[i], w[n], z[free[(n + offsets[n]) % count]])
            for n, i in enumerate(free)
        ]
    )
    affinity = mean([1 - z[i] @ w[other(n, count)] for n, i in enumerate(free)])
    affinity = affinity if affinity_grad == "both" else affinity.detach()
    same(method, method.loss(batch), equations.gcd(z, labels) + transfer + affinity, 1e-3)


def test_fsgcd_first_stage_draws_triplets_by_class_and_skips_a_single_class():
    method, batch = first_batch("fsgcd")
    epoch = replace(batch.epoch, stage=method.stages()[0])

    first, second = (np.flatnonzero(method.labels == label) for label in (0, 1))
    assert batch_of(method, first, epoch) is None
    pair = batch_of(
        method, np.array([first[0], second[0]]), epoch
    )  # Each can only be its own positive.
    a, b = unit(method.head(method.encoder(pair.views)))
    same(
        method,
        method.pretrain_loss(pair),
        mean([equations.triplet(a, a, b), equations.triplet(b, b, a)]),
    )


def test_fsgcd_retrieves_neighbours_and_gives_each_image_its_first_pseudo_label():
    method, batch = first_batch("fsgcd")
    twin, labels = replace(batch.epoch, rng=copy.deepcopy(batch.epoch.rng)), method.labels
    method.retrieve(batch.epoch)
    h = unit(method.encoder.embed(twin.views()))
    assert method.neighbour.tolist() == torch.cdist(h, h).fill_diagonal_(9).argmin(1).tolist()
    draws, expected = np.concatenate(twin.sample()), labels.copy()
    givers, takers = draws[labels[draws] >= 0], draws[labels[draws] < 0]
    queries, pool = (unit(method.encoder.embed(twin.views(each))) for each in (givers, takers))
    for giver, query in zip(givers, queries, strict=True):
        if expected[taker := takers[(pool @ query).argmax()]] < 0:
            expected[taker] = labels[giver]
    assert (expected != labels).any()
    assert method.pseudo_labels.tolist() == expected.tolist()


def test_fsgcd_trains_only_adapters_and_head():
    method, _ = first_batch("fsgcd")
    owners = {".".join(name.split(".")[:2]) for name, _ in method.named_parameters()}
    assert owners == {"encoder.adapters", "head.0", "head.2", "head.4"}


def test_vlm_ncd_joins_the_image_with_the_mean_of_its_nearest_captions():
    [solution] = solved(tiny_job("vlm-ncd", finetune=False, top_k=3))
    task = solution.method.task
    corpus, image = task.captions(40).vectors[0], task.features()
    text = unit(corpus[(image @ corpus.T).topk(3).indices].mean(1))
    torch.testing.assert_close(solution.assignment.features, unit(torch.cat([image, text], 1)))


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_vlm_ncd_two_stage_filters_by_leave_one_out_text_prototypes(quantile):
    method = built(tiny_job("vlm-ncd", finetune=False, threshold_quantile=quantile))
    labels, text = method.task.labels, unit(torch.randn(60, 8) + 0.5)
    clusters = method.filter_then_cluster(torch.randn(60, 4), text).clusters
    own = [
        text[i] @ unit(text[labels == y].sum(0) - text[i]) for i, y in enumerate(labels) if y >= 0
    ]
    best, nearest = (text @ unit(torch.stack([text[labels == c].mean(0) for c in range(3)])).T).max(
        1
    )
    accepted, hidden = best >= torch.stack(own).quantile(quantile), labels < 0
    least_similar = best.where(hidden, 9).argsort()[:3]  # Each new cluster needs an image.
    accepted[least_similar] = False
    assert clusters[hidden & accepted].tolist() == nearest[hidden & accepted].tolist()
    assert set(clusters[hidden & ~accepted].tolist()) == {3, 4, 5}


@pytest.mark.parametrize(
    ("epoch", "interval", "entered"), [(9.5, 10, 1), (10, 10, 2), (3, 3, 2), (0, 0, 2)]
)
def test_selex_loss(epoch, interval, entered):
    settings = {"alpha": 0.4, "temperature": 0.3, "level_interval": interval}
    method, batch = first_batch("selex", epoch_number=epoch, **settings)
    assert [len(level.centres) for level in method.levels] == [6, 2]
    h = method.encoder(batch.views)
    z, rows = equations.wide_head(method.head, h).double(), range(24)
    levels = method.levels[:entered]
    pseudo = [level.clusters[batch.views.images] for level in levels]

    def gaps(x):
        return (x[:, None] - x).square().sum(2).clamp_min(1e-12).sqrt()

    supervised, f = equations.sup_con(-gaps(z), batch.labels), torch.zeros(24, 24)
    for n, (level, y) in enumerate(zip(levels, pseudo, strict=True)):
        supervised = supervised + equations.sup_con(
            -gaps(z[:, : 65536 // 2 ** (n + 1)]), y
        ) / 2 ** (n + 1)
        f += (gaps(h) > gaps(level.centres).fill_diagonal_(9).amin(1)[y]) / 2**n
    e, d = (f - f.min()) / (f.max() - f.min() + 1e-7), (-gaps(z) / 0.3).exp()
    terms = [
        -sum(
            (0.6 * (j == other(i, 24)) + 0.4 * e[i, j] / e[j].sum())
            * (d[i, j] / (d[i].sum() - d[i, i])).log()
            for j in rows
            if j != i
        )
        for i in rows
    ]
    same(method, method.loss(batch), 0.65 * mean(terms) + 0.35 * supervised / 2, 5e-3)


@pytest.mark.parametrize("empty", [[], [14, 17]])
def test_selexs_coarse_levels_group_the_finest_centres_and_images_follow_theirs(empty):
    features, clusters = blobs(0, count=190, classes=20)
    clusters[torch.isin(clusters, torch.tensor(empty))] = 19
    centres = torch.stack([features[clusters == c].mean(0) for c in range(20)])
    finest = Level(clusters, centres.nan_to_num(5))
    centres[empty] = centres[12:].nanmean(0)
    levels = coarse_levels(features, finest, known=torch.arange(12))
    for level, count in zip(levels, (6 + 4, 3 + 2, 1 + 1), strict=True):
        groups = KMeans(count, n_init=1, random_state=0).fit(centres)
        expected = groups.labels_[clusters]
        assert level.clusters.tolist() == expected.tolist()
        for group, centre in enumerate(torch.from_numpy(groups.cluster_centers_).float()):
            mean_image = features[expected == group].mean(0) if group in expected else centre
            torch.testing.assert_close(level.centres[group], mean_image)


@pytest.mark.parametrize(
    ("name", "protocol", "first"), [("uno", "ncd", 3), ("uno+", "standard", 0)]
)
def test_uno_loss(name, protocol, first):
    method, batch = first_batch(name, protocol, num_heads=2)
    views, y, swaps = method.encoder(batch.views).chunk(2), batch.labels[:12], []
    for head in method.heads:
        c = [torch.cat([method.known_head(h), head(h)], 1) for h in views]
        q = [torch.zeros_like(each) for each in c]
        for cosines, targets in zip(c, q, strict=True):
            targets[y >= 0, y[y >= 0]] = 1
            targets[y < 0, first:] = equations.sinkhorn(cosines[y < 0, first:])
        swaps += [-(q[1 - v] * (c[v] / 0.1).log_softmax(1)).sum(1).mean() for v in (0, 1)]
    assert [head[-1].weight.shape[0] for head in method.heads] == [3, 3, 9, 9]
    same(method, method.loss(batch), mean(swaps))


def test_uno_answers_with_the_head_whose_last_loss_is_lowest():
    method, _ = first_batch("uno", "ncd")
    for best in range(4):
        method.head_losses[:] = (torch.arange(4) - best) % 4
        with torch.no_grad():
            answer = method.eval().assign()
        assert answer.clusters is answer.alternatives[best]


def test_selex_draws_unlabelled_images_in_proportion_to_the_labelled_share():
    labelled, sampler = np.arange(20_000) < 5000, tiny_job("selex").stages[0].sampler
    drawn = np.concatenate(sampler(labelled, 100, np.random.default_rng(0)))
    assert labelled[drawn].mean() == pytest.approx(1 / (1 + 3 * 0.25), abs=0.015)


def test_fsgcd_ends_in_plain_kmeans_on_the_unlabelled_images():
    [solution] = solved(tiny_job("fsgcd"))
    answer, hidden = solution.assignment, ~solution.method.task.labelled_mask
    expected = KMeans(6, n_init=10, random_state=0).fit_predict(answer.features[hidden])
    assert adjusted_rand_score(expected, answer.clusters[hidden]) == 1


@pytest.mark.parametrize("name", ["kmeans", "ss-kmeans", "simgcd", "cms", "uno"])
def test_under_ncd_no_unlabelled_image_gets_a_known_class(name):
    [solution] = solved(tiny_job(name, tiny_problem("ncd")))
    assert solution.assignment.clusters[~solution.method.task.labelled_mask].min() >= 3


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        *(("fsgcd", {key: False}) for key in ("adapter", "pretrain", "retrieval", "affinity_loss")),
        ("vlm-ncd", {"use_text": False}),
        ("vlm-ncd", {"assign": "two_stage"}),
        ("gcd", {"head": False}),
        ("gcd", {"contrast_unlabelled_only": True}),
        ("simgcd", {"classifier_input": "projector"}),
        ("simgcd", {"joint_training": False}),
        ("simgcd", {"teacher_warmup": 0}),
        ("simgcd", {"trained_blocks": 2}),
        ("cms", {"train_shift": False}),
        ("cms", {"assign": "sskmeans"}),
        ("selex", {"levels": 0}),
        ("selex", {"level_interval": 0}),
        ("selex", {"balanced": False}),
        ("selex", {"prefix_dims": False}),
        ("selex", {"soft_target": "labels"}),
    ],
    ids=str,
)
def test_each_ablation_switch_changes_the_run(name, switch):
    problem = tiny_problem()
    usual, ablated = solved(*(tiny_job(name, problem, epochs=2, **each) for each in ({}, switch)))
    assert not (
        torch.equal(usual.assignment.features, ablated.assignment.features)
        and np.array_equal(usual.clusters, ablated.clusters)
    )


@pytest.mark.parametrize(
    ("name", "dataset", "expected"),
    [
        ("simgcd", "cifar100", {"entropy_weight": 4}),
        ("simgcd", None, {"entropy_weight": 1}),
        ("cms", "cub", {"lr": 0.05, "temperature": 0.25, "final_lr_share": 0.005}),
        ("cms", None, {"lr": 0.01, "temperature": 0.3}),
        ("selex", "cub", {"epochs": 50, "alpha": 0.75, "temperature": 0.25, "trained_blocks": 2}),
        ("selex", "aircraft", {"epochs": 50, "temperature": 0.5, "trained_blocks": 3}),
        ("selex", "herbarium19", {"alpha": 0.75, "trained_blocks": 3, "balanced": False}),
        ("selex", "cifar100", {"epochs": 20, "alpha": 0.5, "temperature": 0.15}),
    ],
)
def test_published_settings_follow_the_data_set(name, dataset, expected):
    problem = tiny_problem()
    split = replace(problem.split, dataset=replace(problem.dataset, tuned_as=dataset))
    assert (
        tiny_job(name, replace(problem, split=split)).settings.model_dump().items()
        >= expected.items()
    )
