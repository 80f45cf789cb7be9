"""Reading source files without running them: what they do, and what they import."""

import ast
import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gcdbench.storage.files import fingerprint


def digest(path: Path) -> str:
    """Of a file's content. In Python source, comments, docstrings and layout do not count."""
    if path.suffix == ".py" and (tree := parse(path.read_bytes())):
        return fingerprint(_outline(tree))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@cache
def parse(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def reachable(path: Path, is_wanted: Callable[[Path], bool]) -> set[Path]:
    """A file and the wanted files that it may import, at any depth, inside functions too."""
    found, pending = set(), [path]
    while pending:
        if (file := pending.pop()) not in found:
            found.add(file)
            pending += filter(is_wanted, map(Path.resolve, _imported_files(file)))
    return found


def _outline(node: object) -> object:
    """The tree without empty fields, in which Python's versions differ."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _says_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, _outline(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, {name: value for name, value in fields if value}]
    return node


def _says_nothing(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _imported_files(path: Path) -> Iterator[Path]:
    tree = parse(path.read_bytes()) if path.suffix == ".py" else None
    for node in ast.walk(tree) if tree else ():
        match node:
            case ast.Import(names=names):
                for alias in names:
                    yield from module_files(alias.name)
            case ast.ImportFrom(module=module, names=names, level=level):
                for name in (f"{module}.{a.name}" if module else a.name for a in names):
                    if not level:
                        yield from module_files(name)
                    elif level <= len(path.parents):
                        yield from _files_along(path.parents[level - 1], name.split("."))
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield from module_files(name)


def module_files(name: str) -> Iterator[Path]:
    """The files that importing this name would run, the outermost first."""
    top, *rest = name.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return
    if spec and spec.has_location and spec.origin:
        yield Path(spec.origin)
    for folder in (spec and spec.submodule_search_locations) or ():
        yield from _files_along(Path(folder), rest)


def _files_along(folder: Path, parts: list[str]) -> Iterator[Path]:
    for part in parts:
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part
