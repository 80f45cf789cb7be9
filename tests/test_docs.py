"""The manual's commands are valid, its figures are those of results/, and its links work."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

from gcdbench.backbones.catalogue import TINY
from gcdbench.data.catalogue import BENCHMARKS
from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_tables_of_scores_are_made_from_the_stored_results():
    script = runpy.run_path(ROOT / "docs" / "write_tables.py")
    pages = {page: page.read_text("utf-8") for page in script["PAGES"]}
    marked = re.findall(r"<!-- table (\S+) -->", "".join(pages.values()))
    assert sorted(marked) == sorted(script["TABLES"])
    for page, text in pages.items():
        assert text == script["filled"](page), script["__doc__"]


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
