"""A folder of result files: saving, reading and checking them."""

import json
from pathlib import Path

from pydantic import ValidationError

from gcdbench.errors import GcdbenchError, describe
from gcdbench.results.schema import FORMAT, Result
from gcdbench.storage.files import atomic_write


def save_result(result: Result, results: Path) -> None:
    with atomic_write(result.run.path(results)) as file:
        file.write(result.model_dump_json(indent=1).encode() + b"\n")


def read_result(path: Path) -> Result:
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        return Result.model_validate_json(content)
    except OSError as error:
        raise GcdbenchError(describe(error)) from error
    except ValidationError as error:
        raise GcdbenchError(f"{path} {_fault(content, error)}") from error


def read_results(results: Path) -> tuple[list[Result], list[str]]:
    """The results below a folder, each run once, and a line on each file that is not one."""
    found, problems = {}, []
    for path in _result_files(results):
        try:
            result = read_result(path)
            found[result.run.id] = result
        except GcdbenchError as error:
            problems.append(str(error))
    return list(found.values()), problems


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
    return sorted(results.rglob("[!.]*.json"))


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
