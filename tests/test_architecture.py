"""Imports follow the data flow of docs/architecture.md."""

import ast
import re

import pytest

from helpers import ROOT

# A part may import only those before it.
PARTS = re.findall(r"^\| `(\w+)", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.M)
FLOW = [*PARTS, "__init__", "__main__"]


def imported(path):
    """The top-level modules of gcdbench that a file imports, at any depth in its code."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("gcdbench.")}


def test_the_page_names_every_part():
    found = [*ROOT.glob("gcdbench/*.py"), *(p.parent for p in ROOT.glob("gcdbench/*/__init__.py"))]
    assert {path.stem for path in found} == set(FLOW)


def test_no_import_runs_against_the_flow():
    backwards = []
    for path in (ROOT / "gcdbench").rglob("*.py"):
        own = path.relative_to(ROOT / "gcdbench").parts[0].removesuffix(".py")
        backwards += [(path.name, m) for m in imported(path) if FLOW.index(m) > FLOW.index(own)]
    assert backwards == []


@pytest.mark.parametrize(
    "path", [*ROOT.glob("methods/*/*.py"), *ROOT.glob("examples/*.py")], ids=lambda p: p.stem
)
def test_methods_use_only_the_public_api(path):
    assert imported(path) <= {"plugin"}
    assert not re.search(r"(?<!gcdbench_methods)\._[a-z]", path.read_text("utf-8"))
