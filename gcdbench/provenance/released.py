"""Whether the code that makes predictions is as it was released.

released.json lists the digest of each such file. An edited copy names its runs apart, while a new
release that keeps its predictions keeps its results. It also lists each method's `version`, so that
a table knows them without importing torch. `python -m gcdbench.provenance` declares the files on
disk to be the release.
"""

import importlib
import json
import uuid
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import gcdbench_methods
from gcdbench.provenance.source_files import digest, reachable
from gcdbench.storage.files import fingerprint

HARNESS = Path(__file__).resolve().parents[1]
METHODS = Path(gcdbench_methods.__file__).resolve().parent
_LIST = Path(__file__).with_suffix(".json")
_NO_PART_IN_RUNS = ("cli", "report", "discovery")


def harness_edits() -> dict[str, str]:
    """The digest of each file of the harness that differs from the release, by its name."""
    edits = {_name(path): digest(path) for path in _harness_files() if not is_released(path)}
    for path, stamp in _STAMPS_AT_IMPORT.items():
        if path.is_file() and stamp != path.stat().st_mtime_ns:
            edits[_name(path)] = _THIS_PROCESS  # It may be running the file's earlier text.
    return edits


def edits_fingerprint(*parts: str) -> str | None:
    """Of the edits to these packages or modules of the harness, or to any. None without edits."""
    starts = tuple(f"{HARNESS.name}/{part}" for part in parts or [""])
    edits = {name: edit for name, edit in harness_edits().items() if name.startswith(starts)}
    return fingerprint(edits) if edits else None


def is_released(path: Path) -> bool:
    listed = _released()["files"].get(_name(path))
    return bool(listed) and (
        listed[0] == zlib.crc32(path.read_bytes()) or listed[1] == digest(path)
    )


def method_source(path: Path) -> str | None:
    """What names the code of a built-in method's file, if it and its helpers are as released."""
    name = _released()["methods"].get(_name(path))
    return name if name and all(map(is_released, _with_helpers(path))) else None


def method_versions() -> dict[str, int]:
    """The `version` of each built-in method, by its name."""
    return _released()["versions"]


def unlisted_changes() -> list[str]:
    listed = _released()["files"]
    on_disk = {_name(path): path for path in (*_harness_files(), *_method_files())}
    return sorted(
        name
        for name in {*listed, *on_disk}
        if name not in on_disk or not is_released(on_disk[name])
    )


def declare_released() -> None:
    """A method's file keeps the name of its first release. Its `version` marks a new recipe."""
    paths = (*_harness_files(), *_method_files())
    files = {_name(path): [zlib.crc32(path.read_bytes()), digest(path)] for path in paths}
    methods = {
        _name(path): _released()["methods"].get(_name(path)) or fingerprint(_name(path))
        for path in _method_files()
    }
    text = json.dumps({"versions": _versions_on_disk(), "methods": methods, "files": files})
    _LIST.write_text(text.replace('"gcdbench', '\n "gcdbench') + "\n")


def _versions_on_disk() -> dict[str, int]:
    """From the classes themselves, since one may inherit its version."""
    modules = (importlib.import_module(f"{METHODS.name}.{p.stem}") for p in _method_files())
    return {
        vars(member)["name"]: member.version
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and "name" in vars(member) and hasattr(member, "version")
    }


@cache
def _released() -> dict[str, Any]:
    return json.loads(_LIST.read_bytes())


def _harness_files() -> list[Path]:
    paths = HARNESS.rglob("[!.]*.py")
    return sorted(p for p in paths if p.relative_to(HARNESS).parts[0] not in _NO_PART_IN_RUNS)


def _method_files() -> list[Path]:
    return sorted(METHODS.glob("[!.]*.py"))


def _with_helpers(path: Path) -> set[Path]:
    return reachable(path, lambda file: file.is_relative_to(METHODS))


def _name(path: Path) -> str:
    for package in (HARNESS, METHODS):
        if path.is_relative_to(package):
            return path.relative_to(package.parent).as_posix()
    return ""


_STAMPS_AT_IMPORT = {path: path.stat().st_mtime_ns for path in _harness_files()}
_THIS_PROCESS = uuid.uuid4().hex
