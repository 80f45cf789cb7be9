"""A fingerprint of a plugin's code, so that an edit never returns a stale result."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from gcdbench.files import fingerprint

# The source of each plugin module as it was imported, which is the code that runs.
_imported: WeakKeyDictionary[ModuleType, tuple[Path, bytes]] = WeakKeyDictionary()


def source_fingerprint(*module_names: str) -> str:
    """Covers these modules and those they import from their own package or folder.

    Comments and layout do not count. The harness itself is covered by its engine version.
    """
    modules = _with_own_imports(module_names)
    return fingerprint(sorted(ast.unparse(_parse(_imported[module][1])) for module in modules))


def import_current(load: Callable[[], ModuleType]) -> ModuleType:
    """Import a plugin as it is on disk now, even in a process that imported it before an edit."""
    edited = {
        m
        for m, (path, source) in _imported.items()
        if path.is_file() and path.read_bytes() != source
    }
    stale = [m for m in list(_imported) if edited and edited & _with_own_imports([m.__name__])]
    for module in stale:
        sys.modules.pop(module.__name__, None)
        del _imported[module]
    # Python's bytecode cache misses an edit that keeps the file's size and second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        module = load()
    finally:
        sys.dont_write_bytecode = before
    _with_own_imports([module.__name__])
    return module


def _with_own_imports(module_names: Iterable[str]) -> set[ModuleType]:
    found = set()
    pending = [name for name in module_names if name.partition(".")[0] != "gcdbench"]
    while pending:
        module = sys.modules.get(pending.pop())
        if module and module not in found and (path := _path(module)):
            if module not in _imported:
                _imported[module] = path, path.read_bytes()
            found.add(module)
            pending.extend(_own_imports(module, path, _parse(_imported[module][1])))
    return found


@cache
def _parse(source: bytes) -> ast.Module:
    return ast.parse(source)


def _path(module: ModuleType) -> Path | None:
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
