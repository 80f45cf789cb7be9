"""A plugin runs its own code, and an edit to any of it never returns an earlier result."""

import sys
from pathlib import Path

import pytest

import gcdbench
from test_plugins import HEADER, write_plugin

RIGHT, WRONG = "K = 6\n", "K = 1\n"
HERE = "import importlib.util, runpy, sys\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
ELSEWHERE = "sys.path.insert(0, str(HERE / 'lib'))\n"
# The file that holds K, the plugin's top, and the lines of assign() that reach K.
WAYS = {
    "at the top": ("helper.py", "from helper import K\n", ""),
    "in a function": ("helper.py", "", "from helper import K"),
    "in a package": ("pack/deep/helper.py", "", "from pack.deep.helper import K"),
    "through another": ("helper.py", "", "from between import K"),
    "from elsewhere": ("lib/helper.py", ELSEWHERE, "from helper import K"),
    "from elsewhere, late": ("lib/helper.py", "", f"{ELSEWHERE}from helper import K"),
    "by a computed name": ("helper.py", "", "K = importlib.import_module('hel' + 'per').K"),
    "by its path": ("lib/helper.py", "", "K = runpy.run_path(str(HERE / 'lib/helper.py'))['K']"),
    "as data": ("k.txt", "", "K = int((HERE / 'k.txt').read_text()[4])"),
    "as data, at the top": ("k.txt", "K = int(open(HERE / 'k.txt').read()[4])\n", ""),
}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def plugin(folder, way, helper):
    file, top, inside = WAYS[way]
    write(f"{folder}/{file}", helper)
    write(f"{folder}/between.py", "from helper import K")
    body = f"{inside}\nreturn kmeans(self.embed(), K).clusters"
    return write_plugin(Path(folder, "mine.py"), folder, body, HEADER + HERE + top)


def scores(methods, **options):
    return [round(r.metrics.standard.all) for r in gcdbench.run(methods, "vectors.npz", **options)]


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_starts_a_new_run_and_nothing_else_does(vectors, way, capsys):
    path = plugin("a", way, RIGHT)
    assert scores(path, seeds=[0, 1]) == [100, 100]
    write("a/unrelated.py", "x = 1")
    path.write_text(f'"""A docstring."""\n{path.read_text()}')
    capsys.readouterr()
    assert scores(path) == [100]
    assert "runs to do" not in capsys.readouterr().err
    assert scores(plugin("a", way, WRONG), seeds=[0, 2]) == [22, 22]
    assert gcdbench.load_results().to_pandas().groupby("code").seed.count().tolist() == [2, 2]


@pytest.mark.parametrize("way", WAYS)
def test_two_plugins_each_get_their_own_helper(vectors, way):
    paths = [plugin("a", way, RIGHT), plugin("b", way, WRONG)]
    before = list(sys.path)
    assert scores(paths, protocol="standard,fewshot")[:2] == [100, 22]
    assert (sys.path, "helper" in sys.modules) == (before, False)


def test_a_forgotten_late_file_costs_a_run_and_never_a_wrong_score(cli, vectors):
    scores(plugin("a", "by a computed name", RIGHT))
    cli("cache --clear")
    assert scores(plugin("a", "by a computed name", WRONG)) == [22]


def test_the_callers_own_module_neither_stands_in_nor_goes_stale(vectors, monkeypatch, tmp_path):
    write("notebook/helper.py", WRONG)
    monkeypatch.syspath_prepend(tmp_path / "notebook")
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    import helper

    path = plugin("a", "at the top", RIGHT)
    assert scores(path) == [100]
    Path("a/helper.py").unlink()
    assert scores(path) == [22]
    write("notebook/helper.py", f"{RIGHT}# Edited since the import.")
    assert scores(path) == [100]
    assert sys.modules.pop("helper") is helper


def test_a_package_installed_from_a_folder_is_the_users_own(vectors, monkeypatch, tmp_path):
    write("site-packages/helper-1.dist-info/RECORD", "helper.py,,\n")
    write("site-packages/helper-1.dist-info/direct_url.json", '{"dir_info": {}}')
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    path = plugin("a", "at the top", "")
    Path("a/helper.py").unlink()
    for source, score in ((RIGHT, 100), (WRONG, 22)):
        write("site-packages/helper.py", source)
        assert scores(path) == [score]


def test_a_file_that_a_setting_names_belongs_to_that_run_alone(vectors, capsys):
    top = "from __future__ import annotations\n" + HEADER + "class S(Settings):\n    file: str = ''"
    body = (
        "open('log', 'a').write('.')\n"
        "return kmeans(self.embed(), int(open(self.settings.file).read())).clusters"
    )
    path = write_plugin(Path("mine.py"), body=body, header=top)
    path.write_text(path.read_text() + "    settings: S\n")
    write("a", "6"), write("b", "1")
    assert scores(path, settings={"mine.file": ["a", "b"]}) == [100, 22]
    write("b", "06")
    capsys.readouterr()
    assert scores(path, settings={"mine.file": ["a", "b"]}) == [100, 100]
    assert "1 of 2 runs to do" in capsys.readouterr().err
