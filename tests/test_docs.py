"""The manual's commands are valid, its figures are those of results/, and its links work."""

import csv
import json
import re
import runpy
import subprocess
from pathlib import Path

import pytest

import gcdbench
from gcdbench.backbones.catalogue import TINY
from gcdbench.data.catalogue import BENCHMARKS
from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def table_rows(page, heading):
    """The rows of each table that has this column, as dictionaries."""
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / page).read_text("utf-8"), re.M):
        header, _, *rows = ([c.strip(" *") for c in r.split("|")] for r in table.splitlines())
        if heading in header:
            yield from (dict(zip(header, row, strict=True)) for row in rows)


def leaderboard(**options):
    return json.loads(gcdbench.load_results(ROOT / "results").table("json", **options))


def method_of(row):
    return re.match(r"`([\w+-]+)", row["Method"])[1]


def test_the_readmes_table_is_on_the_leaderboard():
    board = leaderboard(datasets=["cifar100"], protocols=["standard"], presets=["quick"])
    form = "{method} {backbone} {all:.1f} \N{PLUS-MINUS SIGN} {all_std:.1f} {old:.1f} {new:.1f}"
    shown = [
        f"{method_of(row)} {row['Backbone'][:4].lower()} {row['ALL']} {row['OLD']} {row['NEW']}"
        for row in table_rows("README.md", "ALL")
    ]
    assert shown
    assert {line.replace("*", "") for line in shown} <= {form.format(**entry) for entry in board}


def test_each_gap_is_a_stored_result_minus_a_published_figure():
    stored = {(entry["method"], f"{entry['all']:.1f}") for entry in leaderboard()}
    with (ROOT / "gcdbench" / "report" / "published.csv").open(encoding="utf-8") as file:
        published = {(r["method"].partition(":")[0], r["all"]) for r in csv.DictReader(file)}
    rows = list(table_rows("docs/reproduction.md", "Gap"))
    assert rows
    for row in rows:
        assert (method_of(row), row["Ours"]) in stored
        assert (method_of(row), row["Published"]) in published
        assert f"{float(row['Ours']) - float(row['Published']):+.1f}" == row["Gap"]


def test_every_reproduction_command_can_be_planned(cli, photos):
    page = (ROOT / "docs" / "reproduction.md").read_text("utf-8")
    script = 'gcdbench() { echo "$@"; }\n' + "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    commands = subprocess.check_output(["sh", "-ec", script], text=True).splitlines()
    assert len(commands) > 10
    for command in commands:
        assert set(re.search(r"--dataset (\S+)", command)[1].split(",")) <= set(BENCHMARKS)
        # An option that is given twice takes its last value.
        stand_in = f"{command.replace(' --data DIR', '')} --dataset photos --backbone {TINY}"
        outcome = cli(f"{stand_in} --dry-run")
        assert (outcome.status, "runs to do" in outcome.err) == (0, True), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_is_made_from_the_docstrings():
    script = runpy.run_path(ROOT / "docs" / "write_reference.py")
    assert script["PAGE"].read_text("utf-8") == script["reference"](), script["__doc__"]


@pytest.mark.parametrize("number", [1, 2])
def test_the_guides_later_methods_pass_check(cli, number):
    guide = (ROOT / "docs" / "add-a-method.md").read_text("utf-8")
    Path("mine.py").write_text(re.findall(r"```python\n(.*?)```", guide, re.S)[number])
    assert cli("check mine.py").status == 0
