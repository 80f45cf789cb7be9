import csv
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from scipy.stats import ttest_rel

import gcdbench
from gcdbench.results.schema import Result
from gcdbench.results.store import save_result

STORED = Path(__file__).with_name("stored_results")
GOLDEN = Path(__file__).with_name("golden")
AWKWARD = [
    "=1+1",
    "[red]a_b[/red] 50% & #1",
    "<script>alert(1)</script>",
    "*a* | `b` $x^2$ {~} \\input{x}",
    "café 鳥 ß",
    "two\nlines \x1b[2J",
]


def variant(scores, method="a", best_new=None, **changes):
    """Results with these ALL scores, one for each seed."""
    base = next(r for r in gcdbench.load_results(STORED) if r.run.method == "kmeans").model_dump()
    base["run"] |= {"method": method, "preset": "paper"}
    base["run"]["backbone"] |= {"name": changes.pop("backbone", "dino"), "resolution": 224}
    base["run"]["data"] |= {"dataset": "cifar100", "protocol": "standard"} | changes.pop("data", {})
    base["run"] |= changes
    base["curve"] = [
        {"stage": "epochs", "epoch": n, "loss": 1, "accuracy": {"all": all_, "old": 1, "new": new}}
        for n, (all_, new) in enumerate(best_new or [], 1)
    ]
    results = []
    for seed, score in enumerate(scores):
        base["run"]["seed"], base["metrics"]["standard"]["all"] = seed, score
        results.append(Result.model_validate(base))
    return results


def table(*variants, format="markdown", **options):
    return gcdbench.Results(r for results in variants for r in results).table(format, **options)


def records(*variants, **options):
    return json.loads(table(*variants, format="json", **options))


@pytest.mark.parametrize(
    ("format", "name"), [("rich", "table.txt"), ("markdown", "table.md"), ("latex", "table.tex")]
)
def test_stored_results_give_the_golden_table(cli, format, name):
    outcome = cli(f"table --oracle --format {format} --results", STORED)
    assert (outcome.out, outcome.err) == ((GOLDEN / name).read_text("utf-8"), "")


def test_seeds_are_averaged_with_their_sample_deviation():
    [row] = records(variant([50, 52, 57]))
    assert (row["all"], row["all_std"], row["seeds"]) == (53, pytest.approx(13**0.5), 3)


@pytest.mark.parametrize(
    "change",
    [
        {"method_version": 2},
        {"method_source": "edited"},
        {"settings": {"lr": 1}},
        {"harness_edits": "edited"},
        {"precision": "bf16"},
        {"views": 4},
        {"k": 7},
        {"preset": "fast"},
        {"backbone": "clip"},
        {"data": {"split_fingerprint": "other"}},
        {"data": {"dataset_fingerprint": "other"}},
    ],
    ids=str,
)
def test_unlike_runs_are_never_averaged(change):
    variants = variant([11.1]), variant([22.2], **change)
    assert sorted(row["all"] for row in records(*variants)) == [11.1, 22.2]
    assert all(score in table(*variants) for score in ("11.1", "22.2"))


def test_best_and_second_are_marked_within_a_backbone_only():
    text = table(
        *(variant([s], m) for s, m in ((61, "a"), (62, "b"), (63, "c"))),
        variant([99], "d", backbone="clip"),
    )
    assert all(cell in text for cell in ("| 61.0 |", "| *62.0* |", "| **63.0** |", "| 99.0 |"))


def test_data_sets_are_column_groups_of_one_row():
    text = table(variant([61]), variant([42], data={"dataset": "cub"}))
    assert "| cifar100 ALL | cifar100 OLD | cifar100 NEW | cub ALL |" in text
    assert any("61.0" in line and "42.0" in line for line in text.splitlines())


def test_the_oracle_takes_the_first_best_new_epoch_and_is_marked_not_ranked():
    peeked = variant([60], best_new=[(55, 40), (70, 80), (71, 80), (60, 50)]), variant([65], "b")
    assert [(row["kind"], row["all"]) for row in records(*peeked, oracle=True)] == [
        ("measured", 60),
        ("oracle", 70),
        ("measured", 65),
    ]
    assert "| a (oracle) | dino | 70.0 |" in table(*peeked, oracle=True)
    assert "oracle" not in table(*peeked)


def test_published_figures_are_quoted_with_a_gap_for_paper_runs_only():
    def quoted(results, method, **options):
        return next(
            r
            for r in records(results, published=True, **options)
            if (r["kind"], r["method"]) == ("quoted", method)
        )

    row = quoted(variant([79], "simgcd"), "simgcd")
    assert (row["all"], row["rule"], row["source"]) == (80.1, "last epoch", "SimGCD repo README")
    assert row["gap"] == pytest.approx(-1.1)
    assert quoted(variant([79], "simgcd", preset="fast"), "simgcd")["gap"] is None
    fewshot = variant([60], "fsgcd", best_new=[(70, 80)], data={"protocol": "fewshot"})
    assert quoted(fewshot, "fsgcd")["gap"] is None
    assert quoted(fewshot, "fsgcd", oracle=True)["gap"] == pytest.approx(-1.3)


def test_figures_that_rest_on_hidden_labels_say_so_and_a_leak_is_no_target():
    rows = records(variant([80], "selex", method_version=2), published=True)
    quoted = {(r["method"], r["all"]): r for r in rows if r["kind"] == "quoted"}
    leaked, mended = quoted["selex", 82.3], quoted["selex", 81.9]
    assert (leaked["notes"], leaked["gap"]) == ("rests on a leak of hidden labels", None)
    assert (mended["notes"], mended["gap"]) == ("", pytest.approx(-1.9))
    assert "leak" in quoted["hyp-selex", 82.4]["notes"]
    assert quoted["debgcd", 83.0]["notes"] == "epoch chosen with hidden labels"


def test_a_paired_comparison_gives_students_interval(cli, tmp_path):
    scores = {"a": [60, 63, 66, 10], "b": [58, 61.5, 63.5], "c": [63, 60, 66], "d": [1]}
    for method, values in scores.items():
        for result in variant(values, method):
            save_result(result, tmp_path / "results")
    low, high = ttest_rel(scores["a"][:3], scores["b"]).confidence_interval()
    assert f"+2.0  95% interval {low:+.1f} to {high:+.1f}: a is better" in cli("compare a b").out
    assert "within noise" in cli("compare a c").out.splitlines()[1]
    assert "one seed cannot tell" in cli("compare a d").out


def test_filters_and_metrics(cli):
    def rows(options):
        return json.loads(cli(f"table --format json {options} --results", STORED).out)

    [row] = rows("--method kmeans --protocol ncd")
    assert row["old"] is None
    stored = [
        r for r in gcdbench.load_results(STORED) if r.run.method == "simgcd" and not r.changed
    ]
    balanced = rows("--methods simgcd --metric balanced")[0]
    assert balanced["all"] == pytest.approx(np.mean([r.metrics.balanced.all for r in stored]))
    assert "CH" in cli("table --metric clustering --results", STORED).out
    assert "Did you mean 'simgcd'" in cli("table --methods simgdc --results", STORED).err


def test_broken_foreign_and_newer_files_are_named_and_skipped(cli, tmp_path):
    results = shutil.copytree(STORED, tmp_path / "results")
    clean, sound = cli("table").out, next(results.rglob("*.json")).read_text()
    faults = {
        "cut": sound[:99],
        "foreign": "[1]",
        "newer": sound.replace('"format": 1', '"format": 9'),
        "odd": '{"format": 1}',
    }
    for name, text in faults.items():
        (results / f"{name}.json").write_text(text)
    (results / "copy.json").write_text(sound)
    outcome = cli("table")
    assert (outcome.status, outcome.out) == (0, clean)
    assert all(f"{name}.json" in outcome.err for name in faults)
    assert "newer gcdbench" in outcome.err
    assert "5 files are not valid" in cli("check --results results").err


@pytest.fixture
def awkward():
    return [
        variant([50 + n, 51], name, data={"dataset": "a_b & [c]"}) for n, name in enumerate(AWKWARD)
    ]


def test_awkward_names_stay_text_in_the_terminal_markdown_and_csv(awkward):
    terminal = table(*awkward, format="rich")
    assert max(map(cell_len, terminal.splitlines())) <= 80
    assert "\x1b" not in terminal
    assert "[red]a_b[/red]" in terminal
    tokens = MarkdownIt("commonmark").enable("table").parse(table(*awkward))
    texts = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert all([("text", name)] in texts for name in AWKWARD[:-1])
    cells = {row["method"] for row in csv.DictReader(io.StringIO(table(*awkward, format="csv")))}
    assert cells == {"'=1+1", *AWKWARD[1:]}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_awkward_names(awkward, tmp_path):
    body = table(*awkward, format="latex") + table(
        variant([79], "simgcd"), format="latex", published=True
    )
    (tmp_path / "t.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}",
        "utf-8",
    )
    compiled = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t"], capture_output=True
    )
    assert compiled.returncode == 0, compiled.stdout.decode(errors="replace")[-1500:]


def store(*variants):
    for result in (result for results in variants for result in results):
        save_result(result, Path("results"))


def test_another_engines_result_is_marked_unranked_and_replaced_by_todays(cli):
    store(variant([90], engine=0), variant([50]), variant([95], "b", engine=0), variant([40], "c"))
    usual, whole = (cli(f"table --format markdown {more}").out for more in ("", "--all-engines"))
    assert "90.0" not in usual
    assert "| a (engine 0) | dino | 90.0 |" in whole
    for text in (usual, whole):
        assert "| a | dino | **50.0** |" in text
        assert "| b (engine 0) | dino | 95.0 |" in text
    assert "+10.0" in cli("compare a c").out
    assert "+40.0" in cli("compare", "a (engine 0)", "a").out


def test_every_row_can_be_named_as_it_is_shown(cli):
    changed = variant([13], "a", settings={"x": 1})[0].model_copy(update={"changed": {"x": [1, 2]}})
    store(
        variant([10], "top", method_source="929f2d00"),
        variant([11], "top", method_source="aaaaaa00"),
        variant([12], "a"),
        [changed],
        variant([14], "a", external=True),
        variant([15], "two", method_version=2),
        variant([16], "two"),
        variant([17], "theirs, tuned", external=True),
        variant([0], "zero"),
    )
    shown = {
        "top @929f2d": 10,
        "top @aaaaaa": 11,
        "a (measured)": 12,
        "a x=[1, 2]": 13,
        "a (external)": 14,
        "two v2": 15,
        "two v1": 16,
        "theirs, tuned (external)": 17,
    }
    text = cli("table --format markdown").out.replace("\\", "")
    for label, score in shown.items():
        assert f"| {label} |" in text
        rows = json.loads(cli("table --format json --methods", f"{label},zero").out)
        assert sorted(row["all"] for row in rows) == [0, score]
        assert f"+{score}.0" in cli("compare", label, "zero").out
    for name, one_meaning in (("a", "a (external)"), ("top", "top @929f2d")):
        outcome = cli(f"compare {name} zero")
        assert (outcome.status, outcome.out, one_meaning in outcome.err) == (1, "", True)


@pytest.mark.parametrize("format", ["markdown", "json", "html"])
@pytest.mark.parametrize(
    "emptiness", ["--results none", "--method kmeans --dataset digits --protocol ncd"]
)
def test_with_nothing_to_write_the_output_is_not_touched(cli, format, emptiness):
    shutil.copytree(STORED, "results")
    Path("none").mkdir()
    Path("kept").write_text("mine")
    assert cli(f"table --format {format} -o kept {emptiness}").status == 1
    assert Path("kept").read_text() == "mine"


def test_the_output_goes_through_links_and_pipes_and_keeps_its_mode(cli):
    store(variant([61]))
    expected = cli("table --format csv").out
    for name in ("plain", "soft-target", "hard-target"):
        Path(name).touch(0o600)
    Path("soft").symlink_to("soft-target")
    Path("dangling").symlink_to("new-target")
    Path("hard").hardlink_to("hard-target")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for name in ("plain", "soft", "dangling", "hard", "pipe"):
            assert cli(f"table --format csv -o {name}").status == 0
        assert pipe.read() == expected
    for name in ("plain", "soft-target", "new-target", "hard-target"):
        assert Path(name).read_text() == expected
    assert Path("plain").stat().st_mode & 0o777 == 0o600


def test_the_apis_page_has_the_pictures_of_the_commands(cli, vectors):
    from_run = gcdbench.run("kmeans", vectors).table("html")
    assert list(Path("results").rglob("tsne-*.npz"))
    assert from_run == gcdbench.load_results().table("html") == cli("table --format html").out
