"""A folder of result files: saving, reading and checking them."""

import gc
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from gcdbench.errors import GcdbenchError, describe
from gcdbench.results.schema import FORMAT, Place, Result
from gcdbench.storage.files import atomic_write

_LOCAL_FILES = re.compile(r".+-[0-9a-f]{16}")


def save_result(result: Result, results: Path) -> None:
    with atomic_write(result.run.path(results)) as file:
        file.write(result.model_dump_json(indent=1).encode() + b"\n")
    result._file = Place(result.run.path(results).absolute())


def file_of(result: Result) -> Path | None:
    """Where it was read from, or saved."""
    return result._file.path if result._file else None


def keep_out_of_git(local_files: Path) -> None:
    """A run's model is large, and a user's own project has no rule for it."""
    if not (rules := local_files / ".gitignore").exists():
        with atomic_write(rules) as file:
            file.write(b"*\n")


def read_result(path: Path) -> Result:
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        result = Result.model_validate_json(content)
        result._file = Place(path.absolute())
        return result
    except OSError as error:
        raise GcdbenchError(describe(error)) from error
    except ValidationError as error:
        raise GcdbenchError(f"{path} {_fault(content, error)}") from error


def read_results(results: Path) -> tuple[list[Result], list[str]]:
    """The results below a folder, each run once, and a line on each file that is not one."""
    found, problems = {}, []
    with _without_collections():
        for path in _result_files(results):
            try:
                result = read_result(path)
                found[result.run.id] = result
            except GcdbenchError as error:
                problems.append(str(error))
    return list(found.values()), problems


@contextmanager
def _without_collections() -> Iterator[None]:
    """Curves are millions of objects and no garbage. Searching them would take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def misplaced_results(results: Path) -> list[str]:
    """A line on each file that is not a result, or whose run does not hash to its name."""
    if not results.is_dir():
        raise GcdbenchError(f"There is no folder {results}.")
    faults = []
    for path in _result_files(results):
        try:
            if path != (expected := read_result(path).run.path(results)):
                faults.append(f"{path} was edited or moved: its run belongs in {expected}.")
        except GcdbenchError as error:
            faults.append(str(error))
    return faults


def _result_files(results: Path) -> list[Path]:
    """Without what a logger keeps among a run's local files."""
    found: list[Path] = []
    for parent, folders, names in os.walk(results):
        folders[:] = [name for name in folders if not _LOCAL_FILES.fullmatch(name)]
        found += [Path(parent, name) for name in names if name.endswith(".json") and name[0] != "."]
    return sorted(found)


def _fault(content: bytes, error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return "is not valid JSON."
    document = json.loads(content)
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int):
        return "is not a gcdbench result."
    if version > FORMAT:
        return f"has format {version}, from a newer gcdbench. Upgrade to read it."
    return f"is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}."
