"""Telling a user's own files from those of Python, of installed libraries and of the system."""

import json
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gcdbench.provenance.released import HARNESS

# Libraries even as a source checkout, since the harness shares their objects with plugins.
_SHARED = ("gcdbench_splits", "numpy", "open_clip", "timm", "torch", "torchvision")
_STANDARD = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")]


def is_library_folder(folder: Path) -> bool:
    """Whether an entry of `sys.path` holds Python's own modules or installed ones."""
    return any(map(folder.is_relative_to, _STANDARD)) or _holds_installs(folder)


def is_own(path: Path) -> bool:
    """A package that pip installed from a folder or a git address is the user's own too."""
    if any(map(path.is_relative_to, _shared_folders())):
        return False
    if site := next(filter(_holds_installs, path.parents), None):
        return path.relative_to(site).parts[0] in _installed_from_source(site)
    return not any(map(path.is_relative_to, _STANDARD))


def _holds_installs(folder: Path) -> bool:
    if folder.name in ("site-packages", "dist-packages"):
        return True
    return str(folder) in sys.path and _has_metadata(folder)


@cache
def _has_metadata(folder: Path) -> bool:
    return any(folder.glob("*.dist-info/RECORD"))


@cache
def _shared_folders() -> list[Path]:
    specs = filter(None, map(find_spec, _SHARED))
    return [HARNESS, *(Path(spec.origin).resolve().parent for spec in specs if spec.origin)]


@cache
def _installed_from_source(site: Path) -> set[str]:
    names = {"gcdbench_methods"}
    for origin in site.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError):
            if json.loads(origin.read_bytes()).keys() & {"dir_info", "vcs_info"}:
                record = origin.with_name("RECORD").read_text("utf-8").splitlines()
                names |= {line.partition(",")[0].partition("/")[0] for line in record}
    return {name for name in names if not name.startswith("__")}
