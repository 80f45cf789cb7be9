"""A fingerprint of a plugin's code, so that an edit never returns a stale result."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from gcdbench.files import fingerprint


def source_fingerprint(*module_names: str) -> str:
    """Covers these modules and those they import from their own package or folder.

    Comments and layout do not count. The harness itself is covered by its engine version.
    """
    found: dict[str, str] = {}
    pending = [name for name in module_names if name.partition(".")[0] != "gcdbench"]
    while pending:
        name = pending.pop()
        if name not in found and (path := _path(sys.modules.get(name))):
            tree = _parse(path.read_bytes())
            found[name] = ast.unparse(tree)
            pending.extend(_own_imports(sys.modules[name], path, tree))
    return fingerprint(sorted(found.values()))


@cache
def _parse(source: bytes) -> ast.Module:
    return ast.parse(source)


def _path(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file and file.endswith(".py") else None


def _own_imports(module: ModuleType, path: Path, tree: ast.Module) -> Iterator[str]:
    package = module.__name__.partition(".")[0]
    for name in _imported_names(module, tree):
        top = name.partition(".")[0]
        beside = (path.parent / top).is_dir() or (path.parent / f"{top}.py").is_file()
        installed = path.parent.name in ("site-packages", "dist-packages")
        if top != "gcdbench" and (top == package or (beside and not installed)):
            yield name


def _imported_names(module: ModuleType, tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
