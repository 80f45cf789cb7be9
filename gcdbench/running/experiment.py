"""An experiment file: the options of a run, in TOML."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gcdbench.authoring.registry import EVERY_METHOD
from gcdbench.errors import GcdbenchError, unknown
from gcdbench.running.request import Request, several

_PATHS, _NAMES_OR_PATHS = ("data", "results"), ("dataset", "methods", "assign", "backbone")
_ONE_NAME_OR_PATH = ("captions", "retriever")


def with_experiment(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, overridden by those `given`. Settings are overridden one by one."""
    options = _read(path)
    try:
        Request.of(**options)
    except GcdbenchError as error:
        raise GcdbenchError(f"{path}: {error}") from error
    settings = dict(given.get("settings") or {})
    kept = {
        key: values
        for key, values in options.get("settings", {}).items()
        if f"{EVERY_METHOD}.{key.rpartition('.')[2]}" not in settings
    }
    merged = {**options, **given, "settings": kept | settings}
    if options.get("slurm") and given.get("slurm"):
        merged["slurm"] = options["slurm"] | given["slurm"]
    return merged


def _read(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError as error:
        raise GcdbenchError(f"--config: there is no file {path}.") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise GcdbenchError(f"{path} is not a TOML file in UTF-8: {error}.") from error
    options: dict[str, Any] = {}
    for key, value in document.items():
        name = {"set": "settings"}.get(key, key.replace("-", "_"))
        if name not in Request.model_fields:
            raise GcdbenchError(f"{path}: {unknown('key', key, Request.model_fields)}")
        if name in options:
            raise GcdbenchError(f"{path} gives {name} twice, in two spellings. Keep one.")
        options[name] = _value(name, value, path)
    return options


def _value(name: str, value: Any, path: Path) -> Any:
    if name == "settings":
        if not isinstance(value, dict):
            raise GcdbenchError(f"{path}: settings are a table, as in [settings] gcd.lr = 0.05.")
        flat = dict(_flattened(value))
        # TOML puts every line below a table's heading into that table.
        if strays := [key for key in flat if key.replace("-", "_") in Request.model_fields]:
            raise GcdbenchError(f"{path}: move {strays[0]} above the line [settings].")
        return flat
    if name in _PATHS and isinstance(value, str):
        return path.parent / Path(value).expanduser()
    if name in _NAMES_OR_PATHS:
        is_one_path = isinstance(value, str) and (path.parent / value).exists()
        return [_beside(each, path, name) for each in ([value] if is_one_path else several(value))]
    if name in _ONE_NAME_OR_PATH:
        return _beside(value, path, name)
    if name == "known_classes" and isinstance(value, list):
        return ",".join(map(str, value))
    return "true" if name == "k" and value is True else value


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and not prefix and "." not in key:
            yield from _flattened(value, f"{key}.")
        else:
            yield prefix + key, value


def _beside(value: Any, path: Path, option: str) -> Any:
    """A file or folder is looked for from the experiment's own folder first."""
    from gcdbench.data.catalogue import NAMES

    if not isinstance(value, str) or not value:
        return value
    is_name = value in NAMES if option == "dataset" else "." not in value
    return str(found) if not is_name and (found := path.parent / value).exists() else value
