"""A run's id: it lasts for ever, and changes with whatever could change the predictions."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import Field

import gcdbench
from gcdbench.authoring.registry import Registry, code_of
from gcdbench.provenance import released
from gcdbench.provenance.source_files import digest
from gcdbench.results import schema
from gcdbench.storage.files import fingerprint
from helpers import ROOT

STORED = ROOT / "tests" / "stored_results"
FILES = sorted(STORED.rglob("*.json"))


def test_stored_results_open_whole_and_keep_their_names(cli):
    assert cli("check --results", STORED).status == 0
    for result in gcdbench.load_results(STORED):
        stored = json.loads(result.run.path(STORED).read_bytes())
        assert result.model_dump(mode="json", exclude_unset=True) == stored


def test_a_later_field_changes_an_id_only_when_it_is_used():
    class Run(schema.Run):
        later: int | None = None
        listed: list[str] = Field(default_factory=list)

    for path in FILES:
        stored = json.loads(path.read_bytes())["run"]
        assert path.stem.endswith(Run(**stored).id)
        assert not path.stem.endswith((newer := Run(**stored, later=1)).id)
        assert schema.Run.model_validate_json(newer.model_dump_json()).id == newer.id


def test_the_list_of_released_files_is_current():
    """If predictions are as before, run `python -m gcdbench.provenance`. See CONTRIBUTING.md."""
    assert released.unlisted_changes() == []


def test_built_in_methods_keep_the_names_of_their_stored_results():
    registry = Registry()
    for run in (result.run for result in gcdbench.load_results(ROOT / "results")):
        trained, _, own = run.method.rpartition(" + ")
        method = registry.find(own)[0].load() if run.seed == 0 else None
        if method and method.version == run.method_version:
            source = code_of(method).fingerprint()
            if run.start:  # A name takes in the method that the run starts from.
                base = registry.find(trained or method.starts_from)[0].load()
                source = fingerprint(source, code_of(base).fingerprint(), base.version)
            assert source == run.method_source


def test_only_what_code_does_counts_in_its_digest(tmp_path):
    def of(source):
        (tmp_path / "a.py").write_text(source)
        return digest(tmp_path / "a.py")

    plain = of("class A:\n  def f(x): return f'{x:>3}', 0")
    assert plain == "e2712a3f39b00493"  # On every version of Python.
    assert (
        of('"""Top."""\nclass A:\n "A."\n def f(x):  # Why.\n  "F."\n  return (f"{x:>3}", 0)')
        == plain
    )
    assert len({of(f"x = {value}") for value in ("0", "0.0", "False", "''", "None", "b''")}) == 6


def test_an_edited_harness_names_its_runs_apart_and_a_mended_comment_does_not(vectors, tmp_path):
    copy = tmp_path / "copy"
    for package in (released.HARNESS, released.METHODS):
        shutil.copytree(package, copy / package.name)

    def run_after(file, addition):
        with (copy / file).open("a") as source:
            source.write(addition)
        command = ["-m", "gcdbench", "run", "--dataset", "vectors.npz", "--methods", "kmeans"]
        environment = os.environ | {"PYTHONPATH": str(copy)}
        subprocess.run([sys.executable, *command], env=environment, check=True)
        return len(list(Path("results").rglob("*.json")))

    gcdbench.run("kmeans", vectors)
    assert run_after("gcdbench/parts/kmeans.py", "# A comment.\n") == 1
    assert run_after("gcdbench/parts/kmeans.py", "TOLERANCE = 1\n") == 2
    assert run_after("gcdbench_methods/baselines.py", "UNUSED = 1\n") == 3
    table = gcdbench.load_results().table()
    assert (table.count("kmeans @"), table.count("with gcdbench itself edited")) == (3, 2)


@pytest.mark.parametrize("reverted", [False, True])
def test_a_file_saved_since_the_import_is_not_taken_for_what_runs(monkeypatch, reverted):
    path = released.HARNESS / "parts" / "kmeans.py"
    monkeypatch.setitem(released._STAMPS_AT_IMPORT, path, 0)
    monkeypatch.setattr(released, "is_released", lambda file: reverted or file != path)
    assert released.harness_edits() == {"gcdbench/parts/kmeans.py": released._THIS_PROCESS}
