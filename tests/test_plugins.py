import json
import re
import textwrap

import pytest

from gcdbench.authoring import registry
from gcdbench.authoring.registry import Registry
from gcdbench.running.contract import check_method
from helpers import ON_PHOTOS, ROOT

HEADER = "import gc, os\nimport torch\nfrom gcdbench.plugin import *\n"
FROZEN = """
class Mine(Method):
    name = "{name}"

    def assign(self):
        task = self.task
{body}
"""


def write_plugin(path, name="mine", body="return self.cluster(self.embed())", header=HEADER):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + FROZEN.format(name=name, body=textwrap.indent(body, " " * 8)))
    return path


@pytest.fixture
def methods_folder(tmp_path, monkeypatch):
    """Stands in for the checkout's methods/gcdbench_methods, with the baselines in it."""
    (folder := tmp_path / "methods" / "gcdbench_methods").mkdir(parents=True)
    (tmp_path / "pyproject.toml").touch()
    (folder / "baselines.py").symlink_to(registry.BUILT_IN / "baselines.py")
    monkeypatch.setattr(registry, "BUILT_IN", folder)
    (folder / "__init__.py").touch()
    return folder


@pytest.mark.parametrize("name", Registry().names)
def test_every_registered_method_keeps_the_contract(name):
    verdicts = {verdict.check: verdict for verdict in check_method(Registry().find(name)[0].load())}
    assert [verdict for verdict in verdicts.values() if verdict.outcome == "failed"] == []
    for check in ("determinism", "independence from hidden labels", "few labels", "ncd protocol"):
        assert verdicts[check].outcome == "passed"


PEEK = """
frame = __import__("sys")._getframe()
while "job" not in frame.f_locals:
    frame = frame.f_back
problem = frame.f_locals["job"].problem
return torch.tensor(problem.split.targets[problem.order])
"""


@pytest.mark.parametrize(
    ("check", "body"),
    [
        ("valid predictions", "return task.labels"),
        ("valid predictions", "return torch.zeros(3, dtype=torch.long)"),
        ("valid predictions", "return torch.rand(len(task))"),
        ("valid predictions", "return torch.arange(len(task))"),
        ("valid predictions", "pass"),
        ("determinism", "return torch.tensor(list(os.urandom(len(task)))) % 6"),
        ("independence from hidden labels", PEEK),
        ("few labels", "task.features()[task.labels == 0][0]\nreturn self.cluster(self.embed())"),
        ("estimated K", "return kmeans(self.embed(), task.num_classes).clusters"),
        ("ncd protocol", "assert not task.only_new\nreturn self.cluster(self.embed())"),
    ],
)
def test_each_check_can_fail(cli, tmp_path, check, body):
    outcome = cli("check", write_plugin(tmp_path / "faulty.py", body=body))
    assert outcome.status == 1
    assert f"failed  {check}: " in outcome.out


def test_state_outside_the_checkpoint_fails_the_resume_check(cli, tmp_path):
    cli("new forgetful")
    source = (path := tmp_path / "forgetful.py").read_text()
    counting = (
        "        self.steps = getattr(self, 'steps', 0) + 1\n        return self.steps * 0.65"
    )
    path.write_text(source.replace("        return 0.65", counting))
    outcome = cli("check forgetful.py")
    assert re.findall(r"failed  (\w+)", outcome.out) == ["resume"]


@pytest.mark.parametrize("name", ["my-method", "batch"])
def test_a_new_method_already_passes_and_is_never_overwritten(cli, name):
    path = cli(f"new {name}").out.strip()
    checked = cli(f"check {path}")
    assert (checked.status, "loss" in checked.err) == (0, False)
    assert "already exists" in cli(f"new {name}").err


@pytest.mark.parametrize("name", ["gcd", "../up", "My Method", "all"])
def test_new_refuses_names_that_cannot_work(cli, tmp_path, name):
    assert cli("new", name).status == 1
    assert not list(tmp_path.glob("*.py"))


def test_the_guides_example_is_short_and_reaches_the_leaderboard(cli, photos, tmp_path):
    example = re.search(
        r"```python\n(.*?)```", (ROOT / "docs" / "add-a-method.md").read_text(), re.DOTALL
    )[1]
    assert len(example.splitlines()) < 40
    (tmp_path / "proto_pull.py").write_text(example)
    assert cli("check proto_pull.py").status == 0
    assert (
        "proto-pull epochs=2"
        in cli(f"run --methods proto_pull.py {ON_PHOTOS} --set proto-pull.epochs=2").out
    )


@pytest.mark.parametrize("place", ["mine.py", "../mine.py"])
def test_a_file_in_the_methods_folder_is_found(cli, vectors, methods_folder, place):
    write_plugin(methods_folder / place)
    assert "mine" in cli("list methods").out
    assert "mine" in cli("run --methods mine --dataset vectors.npz").out


@pytest.mark.parametrize("target", ["their_pack", "their_pack:Mine"])
def test_an_entry_point_is_found(cli, vectors, tmp_path, monkeypatch, target):
    write_plugin(tmp_path / "site" / "their_pack.py", "theirs")
    (info := tmp_path / "site" / "their_pack-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-pack\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[gcdbench.methods]\ntheirs = {target}\nlost = no_such_module\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    outcome = cli("run --methods theirs --dataset vectors.npz")
    assert (outcome.status, "theirs" in outcome.out) == (0, True)
    assert "The plugin lost (no_such_module) is broken" in outcome.err


@pytest.mark.parametrize("header", ["def (:\n", "import no_such_module\n", "raise SystemExit(3)\n"])
def test_a_broken_plugin_is_named_and_the_rest_work(cli, vectors, methods_folder, header):
    write_plugin(methods_folder / "mine.py", header=header + HEADER)
    listed = cli("list methods")
    assert (listed.status, "kmeans" in listed.out, "mine.py is broken" in listed.err) == (
        0,
        True,
        True,
    )
    assert cli("run --methods kmeans --dataset vectors.npz").status == 0
    outcome = cli("run --methods mine,ss-kmeans --dataset vectors.npz")
    assert (outcome.status, "ss-kmeans" in outcome.out, "mine.py is broken" in outcome.err) == (
        1,
        True,
        True,
    )


def test_two_plugins_with_one_name_are_an_error(cli, vectors, tmp_path, methods_folder):
    write_plugin(tmp_path / "copy.py", "kmeans")
    assert (
        "Two plugins are called 'kmeans'" in cli("run --methods copy.py --dataset vectors.npz").err
    )
    write_plugin(methods_folder / "mine.py", "kmeans")
    assert cli("list methods").status == 1


def test_editing_a_plugin_or_its_helper_never_returns_a_stale_result(cli, vectors, tmp_path):
    def scores(body, k):
        (tmp_path / "my_helper.py").write_text(f"K = {k}\n")
        write_plugin(tmp_path / "mine.py", body=body, header=HEADER + "from my_helper import K\n")
        assert cli("run --methods mine.py --dataset vectors.npz").status == 0
        return sorted(round(row["all"]) for row in json.loads(cli("table --format json").out))

    assert scores("return kmeans(self.embed(), K).clusters", 6) == [100]
    assert scores("return kmeans(self.embed(), K).clusters  # A comment.", 6) == [100]
    assert scores("return kmeans(self.embed(), K).clusters * 0", 6) == [22, 100]
    assert scores("return kmeans(self.embed(), K).clusters", 1) == [22, 22, 100]
    assert cli("table").out.count("mine @") == 3


@pytest.mark.parametrize(("k", "told"), [("7", 7), ("true", 6), ("estimate", None)])
def test_a_refusal_knows_the_k_that_the_run_is_told(cli, vectors, tmp_path, k, told):
    plugin = write_plugin(tmp_path / "mine.py")
    refusal = "\n    refusal = classmethod(lambda cls, setup: f'told {setup.classes}')\n"
    plugin.write_text(plugin.read_text() + refusal)
    assert f"told {told}." in cli("run --dataset", vectors, "--methods", plugin, "--k", k).err
