"""Results of a built-in method whose `version` has since risen."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import gcdbench
from gcdbench.authoring.registry import Registry
from gcdbench.provenance import released
from gcdbench.report import FORMATS
from gcdbench_methods.baselines import KMeans
from helpers import ROOT
from test_report import records, store, table, variant


def test_the_listed_versions_are_those_of_the_methods():
    registry = Registry()
    versions = {name: registry.find(name)[0].load().version for name in registry.names}
    assert released.method_versions() == versions


@pytest.mark.parametrize("format", FORMATS)
def test_an_earlier_recipe_is_marked_in_every_format_even_alone(format):
    text = " ".join(table(variant([61], "selex"), format=format).split())
    assert "earlier recipe, not ranked: selex version 2 has replaced this version 1" in text
    assert "earlier" not in table(variant([61], "selex", method_version=2), format=format)


@pytest.mark.parametrize(("method", "runs"), [("selex", 7), ("graph-gcd", 1)])
def test_the_stored_results_of_a_first_recipe_open_and_are_marked(method, runs):
    results = gcdbench.load_results(ROOT / "tests" / "earlier_recipes")
    rows = json.loads(results.table("json", methods=method))
    assert sum(row["seeds"] for row in rows) == runs
    assert {(row["version"], row["kind"]) for row in rows} == {(1, "earlier recipe")}


def test_the_leaderboard_has_none():
    board = json.loads(gcdbench.load_results(ROOT / "results").table("json"))
    assert {row["kind"] for row in board} == {"measured"}


def test_it_is_neither_averaged_nor_ranked_and_the_bare_name_means_todays(cli):
    store(variant([90, 92], "selex"), variant([50], "selex", method_version=2), variant([40]))
    text = cli("table --format markdown").out
    assert "| selex (earlier recipe) | dino | 91.0 " in text
    assert "| selex | dino | **50.0** |" in text
    assert "+10.0" in cli("compare selex a").out
    assert "+40.0" in cli("compare", "selex (earlier recipe)", "selex").out
    [row] = json.loads(cli("table --format json --methods", "selex (earlier recipe)").out)
    assert row["all"] == 91


def test_the_bare_name_finds_it_where_todays_has_not_run(cli):
    store(variant([90], "selex"), variant([40]))
    assert "selex (earlier recipe) minus a" in cli("compare selex a").out


def test_it_is_no_reproduction_of_a_published_figure():
    assert {row["gap"] for row in records(variant([79], "selex"), published=True)} == {None}


def test_any_built_in_method_is_marked_with_its_oracle_but_no_other_programs(monkeypatch):
    monkeypatch.setitem(released.method_versions(), "cms", 3)
    text = table(
        variant([11], "cms", best_new=[(12, 50)]),
        variant([22], "cms", method_version=2),
        variant([33], "cms", external=True),
        variant([44], "cms", method_version=4),
        oracle=True,
    )
    assert "| cms (earlier recipe) v1 | dino | 11.0 |" in text
    assert "| cms (earlier recipe) v1 (oracle) | dino | 12.0 |" in text
    assert "| cms (earlier recipe) v2 | dino | 22.0 |" in text
    assert text.count("(earlier recipe)") == 3


def test_a_run_that_builds_on_an_earlier_recipe_is_marked_too():
    old, new = (variant([50], "selex", method_version=version) for version in (1, 2))
    heir = variant([61], "heir", start=old[0].run.id)
    regrouped = variant([62], "heir + kmeans", start=heir[0].run.id)
    todays = variant([63], "selex + kmeans", start=new[0].run.id)
    kinds = {row["all"]: row["kind"] for row in records(old, new, heir, regrouped, todays)}
    assert [kinds[score] for score in (61, 62, 63)] == ["earlier recipe"] * 2 + ["measured"]


def test_a_new_version_never_reuses_a_stored_result(vectors, monkeypatch):
    for version, files in ((1, 1), (1, 1), (2, 2)):
        monkeypatch.setattr(KMeans, "version", version)
        gcdbench.run("kmeans", vectors)
        assert len(list(Path("results").rglob("*.json"))) == files


def test_a_table_marks_them_without_importing_torch():
    store(variant([61], "selex"))
    command = [sys.executable, "-X", "importtime", "-m", "gcdbench", "table"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "earlier recipe" in done.stdout
    assert "gcdbench.report" in imported
    assert "torch" not in imported
