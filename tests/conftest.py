import os
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from gcdbench.cli import main
from helpers import write_photos

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core's worth, and so do its children.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("GCDBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("GCDBENCH_CACHE_GB", "GCDBENCH_DEBUG", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `gcdbench` in this process: words are split at spaces, and further arguments are not."""

    def call(words, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["gcdbench", *words.split(), *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        outcome = Outcome(exit_.value.code or 0, *capsys.readouterr())
        assert "Traceback" not in outcome.err
        return outcome

    return call


@pytest.fixture
def photos(tmp_path):
    """The folder `photos`: six class folders of ten small images."""
    return write_photos(tmp_path / "photos")


@pytest.fixture
def vectors(tmp_path):
    """The file `vectors.npz`: six well-separated classes of twenty."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(6), 20)
    features = rng.normal(size=(6, 16))[labels] + rng.normal(0, 0.05, (120, 16))
    np.savez(tmp_path / "vectors.npz", features=features, labels=labels)
    return tmp_path / "vectors.npz"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The test runs on a CPU, and again on a GPU under `pytest -m gpu`."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")
    return request.param
