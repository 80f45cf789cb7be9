import json
import re
import shutil

import pytest

import gcdbench
from gcdbench.authoring.registry import Registry
from gcdbench.backbones.catalogue import TINY
from gcdbench.backbones.loader import ViewLoader
from gcdbench.running import estimate, execute, memory
from gcdbench.running.companies import bundles, companies
from helpers import CPU, ON_PHOTOS, ROOT, plan_of, write_image
from test_plugins import write_plugin


def rows(cli):
    return json.loads(cli("table --format json").out)


def test_a_run_is_recorded_printed_and_can_be_scored_again(cli, photos, tmp_path):
    outcome = cli(
        f"run --methods fsgcd,vlm-ncd {ON_PHOTOS} --set fsgcd.epochs=2 --set all.pretrain_epochs=1"
    )
    assert outcome.status == 0
    assert "frozen variant" in outcome.out
    assert "Expected" in outcome.err
    for result in gcdbench.load_results():
        predictions = result.run.local_files(tmp_path / "results") / "predictions.csv"
        again = gcdbench.score(predictions, gcdbench.split(photos, preset="quick"))
        assert again == result.metrics.model_copy(update={"calinski_harabasz": None})
        assert result.cost.peak_memory_gb > 0
        assert result.libraries["torch"]
        assert str(tmp_path) not in result.model_dump_json()
    assert {row["method"]: row["steps"] for row in rows(cli)} == {"fsgcd": 3, "vlm-ncd": 0}
    assert cli("check --results results").status == 0


def test_the_version_is_the_changelogs_latest(cli):
    latest = re.search(r"## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1]
    assert cli("--version").out == f"gcdbench {latest}\n"


def test_a_repeat_does_only_the_missing_work(cli, vectors):
    command = "run --dataset vectors.npz --methods kmeans,ss-kmeans"
    assert "2 of 2 runs to do" in cli(command).err
    assert "2 of 4 runs to do" in cli(f"{command} --seeds 0,1").err
    outcome = cli(f"{command} --seeds 1,0,1")
    assert "runs to do" not in outcome.err
    assert "ss-kmeans" in outcome.out
    assert [(row["all"], row["seeds"]) for row in rows(cli)] == [(100, 2), (100, 2)]


def test_protocols_in_one_command_embed_each_image_once(photos, monkeypatch):
    loaded, load = [], ViewLoader.load
    monkeypatch.setattr(
        ViewLoader,
        "load",
        lambda self, views: loaded.append(len(views.images)) or load(self, views),
    )
    gcdbench.run("kmeans", photos, backbone=TINY, protocol="longtail,standard,fewshot")
    assert sum(loaded) == 60


def test_the_plan_counts_images_that_protocols_share_once(photos, monkeypatch):
    monkeypatch.setattr(estimate, "_flops_per_second", lambda _: 1.0)
    monkeypatch.setattr(estimate, "CLUSTERING_PASSES", 0)

    def flops(*protocols):
        jobs = plan_of("kmeans", photos, protocol=protocols, backbone=TINY).jobs
        planned = companies(jobs, memory.find_budget(CPU))
        return [seconds - 1 for seconds in estimate.expected_seconds(planned).values()]

    [whole], (part, rest, again) = flops("standard"), flops("longtail", "standard", "fewshot")
    assert 0 < part < whole
    assert (part + rest, again) == (whole, 0)


def test_a_dry_run_writes_no_result(cli, photos, tmp_path):
    outcome = cli(f"run --methods gcd {ON_PHOTOS} --dry-run")
    assert (outcome.status, outcome.out) == (0, "")
    assert "150 steps" in outcome.err
    assert not (tmp_path / "results").exists()


def test_a_grid_names_each_run_by_what_differs(cli, vectors):
    cli(
        "run --methods ss-kmeans --dataset vectors.npz "
        "--set ss-kmeans.starts=2,100 --set all.max_k=1000,50"
    )
    assert sorted(row["changed"] for row in rows(cli)) == [
        "",
        "max_k=50",
        "max_k=50 starts=2",
        "starts=2",
    ]


def test_k_and_its_source_are_recorded_on_boards_of_their_own(cli, vectors):
    for k in ("true", "estimate", "8"):
        cli(f"run --methods ss-kmeans --dataset vectors.npz --k {k} --set all.max_k=12")
    found = {row["k"]: row["clusters"] for row in rows(cli)}
    assert (found["true"], found["8"]) == (6, 8)
    assert 3 <= found["estimate"] <= 12
    assert cli("table").out.count("standard protocol") == 3


def test_asking_for_a_curve_later_runs_again_with_the_same_score(photos):
    def run(curve):
        return gcdbench.run(
            "simgcd", photos, backbone=TINY, settings={"simgcd.epochs": 2}, curve=curve
        )[0]

    plain, watched = run(False), run(True)
    assert (plain.run, plain.metrics) == (watched.run, watched.metrics)
    assert watched.curve[-1].accuracy == watched.metrics.standard
    assert run(False) == watched


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--methods simgdc", "Did you mean 'simgcd'"),
        ("--dataset cifar-100", "Did you mean 'cifar100'"),
        ("--dataset no/folder", "no file or folder no/folder"),
        ("--dataset cifar100 --data nowhere", "no file or folder nowhere"),
        ("--dataset cifar100 --data photos", "no train*.parquet"),
        ("--backbone dinov3", "Did you mean 'dinov2'"),
        ("--preset quik", "Did you mean 'quick'"),
        ("--protocol longtial", "Did you mean 'longtail'"),
        ("--captions cocco", "Did you mean 'coco'"),
        ("--set gcd.epoch=2", "Did you mean 'epochs'"),
        ("--set gdc.epochs=2", "Did you mean 'gcd'"),
        ("--set all.epoch=2", "Did you mean 'epochs'"),
        ("--set gcd.lr=fast", "gcd.lr=fast is not valid"),
        ("--set gcd.lr=nan", "gcd.lr=nan is not valid"),
        ("--set gcd.trained_blocks=9", "Cannot train 9 blocks of 3"),
        ("--set epochs=2", "METHOD.KEY=VALUE"),
        ("--k 2", "closest valid value is 3"),
        ("--k 61", "closest valid value is 60"),
        ("--k many", "true, estimate or a number"),
        ("--seeds one", "whole numbers"),
        ("--device cuda:99", "No device"),
        ("--methods uno", "use uno+"),
        ("--results photos/a/00.png", "Cannot write to"),
    ],
)
def test_mistakes_are_refused_before_any_work(cli, photos, tmp_path, options, message):
    outcome = cli(f"run --methods gcd {ON_PHOTOS} {options}")
    assert outcome.status == 1
    assert outcome.err.count(message) == 1
    assert not (tmp_path / "cache" / "tokens").exists()


def test_a_job_that_cannot_fit_is_refused_with_the_estimate(cli, vectors, monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 1e9)
    assert "needs about 1.5 GB of memory" in cli("run --dataset vectors.npz").err


def test_when_one_method_fails_the_others_finish_and_it_posts_no_score(cli, photos):
    outcome = cli(
        f"run --methods simgcd,cms,kmeans {ON_PHOTOS} --preset paper "
        "--set all.epochs=3 --set simgcd.lr=1e30"
    )
    assert outcome.status == 1
    assert "The loss became nan" in outcome.err
    assert {row["method"] for row in rows(cli)} == {"cms", "kmeans"}


def test_the_api_returns_a_frame_and_raises_after_the_others_finish(vectors):
    with pytest.raises(gcdbench.RunsFailed, match="gcd cannot run") as failure:
        gcdbench.run(["gcd", "kmeans"], vectors, seeds=range(2), protocol="standard,ncd")
    frame = failure.value.results.to_pandas()
    assert frame.groupby("protocol")["all"].mean().to_dict() == {"ncd": 100, "standard": 100}
    assert frame[frame.protocol == "ncd"].old.isna().all()


def test_every_method_copes_with_a_handful_of_duplicate_images(cli, tmp_path):
    for colour in ("red", "green", "blue"):
        for copy in range(2):
            write_image(tmp_path / "photos" / colour / f"{copy}.jpg", colour)
    (tmp_path / "captions.txt").write_text("a\nb\nc\nd\n")
    settings = (
        "--set all.epochs=2 --set all.pretrain_epochs=1 --preset paper --captions captions.txt"
    )
    outcome = cli(f"run {ON_PHOTOS} --protocol standard,ncd {settings}")
    assert outcome.status == 0, outcome.err
    assert {row["method"] for row in rows(cli)} == set(Registry().names)


def test_ctrl_c_exits_cleanly(cli, vectors, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(execute, "record", interrupt)
    outcome = cli("run --dataset vectors.npz")
    assert outcome.status == 130
    assert "carries on" in outcome.err


def test_jobs_that_share_a_trunk_stay_together(photos):
    plan = plan_of("gcd,simgcd,fsgcd,kmeans", photos, seeds=[0, 1], backbone=TINY)
    grouped = [
        [(job.method_type.name, job.seed) for job in bundle] for bundle in bundles(plan.jobs)
    ]
    assert grouped == [
        [("gcd", 0), ("simgcd", 0)],
        [("gcd", 1), ("simgcd", 1)],
        [("fsgcd", 0)],
        [("fsgcd", 1)],
        [("kmeans", 0), ("kmeans", 1)],
    ]


def test_several_devices_give_the_results_of_one(vectors):
    spread, alone = (
        gcdbench.run("ss-kmeans", vectors, protocol="standard,ncd", device=device, results=device)
        for device in ("cpu,cpu", "cpu")
    )
    assert len(spread) == 2
    assert [(r.run, r.metrics) for r in spread] == [(r.run, r.metrics) for r in alone]


def test_a_shortened_run_says_what_ran(photos):
    [result] = gcdbench.run("simgcd", photos, backbone=TINY, settings={"simgcd.batch_size": 15})
    assert result.shortened == "The quick preset ran 40 of its 200 epochs."
    assert gcdbench.Results([result]).to_pandas().epochs.tolist() == [40]


def test_a_collapse_is_recorded_and_shown(cli, vectors, tmp_path):
    write_plugin(tmp_path / "mine.py", body="return torch.zeros(len(task), dtype=torch.long)")
    shown = cli("run --dataset vectors.npz --methods mine.py,kmeans --protocol standard,ncd").out
    assert shown.count("collapsed") == shown.count("collapsed: 1 of 6 clusters used") == 2
    occupied = {(row["method"], row["occupied_clusters"]) for row in rows(cli)}
    assert occupied == {("mine", 1), ("kmeans", 6), ("kmeans", 3)}


def test_the_plan_names_the_classes_and_counts_copies_of_labelled_images(cli, photos):
    command, split = f"run --methods kmeans {ON_PHOTOS} --dry-run", gcdbench.split(photos)
    assert "copies" not in (plan := cli(command).err)
    assert "Classes: a, b, c, d, e, ..." in plan
    paths = split.dataset.items.paths
    for index in split.unlabelled[:2]:
        shutil.copy(paths[split.labelled[0]], paths[index])
    assert "2 unlabelled images are copies of labelled ones" in cli(command).err
