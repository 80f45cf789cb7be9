"""Finding methods: files in methods/, `gcdbench.methods` entry points, and files given by path.

Names are read from the source where it states them plainly, so listing needs no torch, and a run
imports only the plugins that it uses.
"""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import gcdbench_methods
from gcdbench.errors import GcdbenchError, describe, unknown
from gcdbench.provenance import released
from gcdbench.provenance.plugin_code import Code, OwnCode
from gcdbench.provenance.source_files import module_files
from gcdbench.storage.files import fingerprint

if TYPE_CHECKING:
    from gcdbench.authoring.method import Method

EVERY_METHOD = "all"  # In --set.
ENTRY_POINT_GROUP = "gcdbench.methods"
BUILT_IN = Path(gcdbench_methods.__file__).parent
_BASES = {"Method", "TrainedMethod"}


class BrokenPlugin(GcdbenchError):
    pass


@dataclass(frozen=True)
class Source:
    """Where plugins are: an importable module, or a file outside any package."""

    label: str
    module: str | None = None
    path: Path | None = None
    attribute: str | None = None  # An entry point may name one class.

    def load(self) -> list[type["Method"]]:
        return self._methods

    @cached_property
    def _methods(self) -> list[type["Method"]]:
        from gcdbench.authoring.method import Method

        try:
            code, module = self._import()
            members = [getattr(module, self.attribute)] if self.attribute else vars(module).values()
        except (Exception, SystemExit) as error:
            raise BrokenPlugin(f"The plugin {self.label} is broken: {describe(error)}") from error
        methods = [
            member
            for member in dict.fromkeys(m for m in members if isinstance(m, type))
            if issubclass(member, Method)
            and isinstance(vars(member).get("name"), str)
            and (self.attribute or f"{member.__module__}.".startswith(f"{module.__name__}."))
        ]
        for method in methods:
            method._code = code
        return methods

    def _import(self) -> tuple[Code, ModuleType]:
        if self.module is None:
            assert self.path
            code = OwnCode(self.path.parent)
            code.file = str(self.path)
            return code, code.load(partial(_import_file, self.path))
        import_module = partial(importlib.import_module, self.module)
        if self.path and (name := released.method_source(self.path.resolve())):
            return Code(name), import_module()
        if self.path:
            code = OwnCode(self.path.parents[1])
        else:
            top = next(module_files(self.module), Path()).resolve()
            code = OwnCode(package=top.parent if top.name == "__init__.py" else top)
        return code, code.load(import_module)


def code_of(method: type["Method"]) -> Code:
    """A class that no registry loaded, such as one in a test, goes by its name."""
    return vars(method).get("_code") or Code(fingerprint(method.__module__, method.__qualname__))


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"gcdbench_plugin_{fingerprint(str(path))}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@dataclass(frozen=True)
class Plugin:
    name: str
    summary: str
    source: Source

    def load(self) -> type["Method"]:
        for method in self.source.load():
            if method.name == self.name:
                return method
        raise BrokenPlugin(f"{self.source.label} does not define the method '{self.name}'.")


class Registry:
    def __init__(self) -> None:
        self.broken: dict[str, str] = {}  # A message for each file or entry point that failed.
        self._plugins: dict[str, list[Plugin]] = {}
        for stem, source in _installed_sources():
            try:
                self._add(source)
            except BrokenPlugin as error:
                self.broken[stem] = str(error)

    @property
    def names(self) -> list[str]:
        return sorted(self._plugins)

    def find(self, wanted: str) -> list[Plugin]:
        """The method of this name, or all the methods in the file at this path."""
        if wanted.endswith(".py"):
            path = Path(wanted).expanduser().resolve()
            if not path.is_file():
                raise GcdbenchError(f"There is no method file {wanted}.")
            built_in = path.parent == BUILT_IN.resolve()
            source = (
                _built_in_source(BUILT_IN / path.name) if built_in else Source(wanted, path=path)
            )
            return [self._only(name) for name in self._add(source)]
        if wanted in self._plugins:
            return [self._only(wanted)]
        if message := self.broken.get(wanted) or self.broken.get(module_stem(wanted)):
            raise BrokenPlugin(message)
        raise unknown("method", wanted, self._plugins)

    def _only(self, name: str) -> Plugin:
        first, *others = self._plugins[name]
        if others:
            raise GcdbenchError(
                f"Two plugins are called '{name}': {first.source.label} and "
                f"{others[0].source.label}. Rename one."
            )
        return first

    def _add(self, source: Source) -> list[str]:
        found = _read_names(source.path) if source.module and source.path else []
        found = found or [(method.name, method.__doc__ or "") for method in source.load()]
        if not found:
            raise BrokenPlugin(
                f"The plugin {source.label} defines no method. It needs a subclass of Method or "
                "TrainedMethod with a `name`."
            )
        earlier = {name: [p.source for p in self._plugins.get(name, [])] for name, _ in found}
        for name, docstring in found:
            if not any(s == source or (s.path and s.path == source.path) for s in earlier[name]):
                summary = docstring.strip().partition("\n")[0]
                self._plugins.setdefault(name, []).append(Plugin(name, summary, source))
        return [name for name, _ in found]


def module_stem(method_name: str) -> str:
    return method_name.replace("-", "_").replace("+", "_plus")


def _installed_sources() -> Iterator[tuple[str, Source]]:
    for path in sorted(BUILT_IN.glob("[!_.]*.py")):
        yield path.stem, _built_in_source(path)
    if (BUILT_IN.parent.parent / "pyproject.toml").is_file():  # A checkout: methods/ itself counts.
        for path in sorted(BUILT_IN.parent.glob("[!_.]*.py")):
            yield path.stem, Source(f"methods/{path.name}", path=path.resolve())
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        yield entry.name, Source(f"{entry.name} ({entry.value})", entry.module, None, entry.attr)


def _built_in_source(path: Path) -> Source:
    return Source(f"gcdbench_methods/{path.name}", f"gcdbench_methods.{path.stem}", path)


def _read_names(path: Path) -> list[tuple[str, str]]:
    """Each method's name and docstring. Nothing, if only importing the file can tell."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return []
    bases, found = set(_BASES), []
    for node in tree.body:
        match node:
            case (
                ast.Import(names=[ast.alias(name=module), *_])
                | ast.ImportFrom(module=str(module), level=0)
            ):
                if not importlib.util.find_spec(module.partition(".")[0]):
                    return []
                if module.startswith(f"{BUILT_IN.name}."):  # It may build on another method.
                    bases |= {alias.asname or alias.name for alias in node.names}
            case ast.ClassDef(body=body):
                is_method = any(
                    ast.unparse(base).rpartition(".")[2] in bases for base in node.bases
                )
                for name in (value for line in body if (value := _assigned_name(line))):
                    if not (is_method and isinstance(name, ast.Constant)):
                        return []
                    found.append((str(name.value), ast.get_docstring(node) or ""))
                if is_method:
                    bases.add(node.name)
            case (
                ast.Expr(value=ast.Constant()) | ast.FunctionDef() | ast.Assign() | ast.AnnAssign()
            ):
                pass
            case _:
                return []
    return found


def _assigned_name(line: ast.stmt) -> ast.expr | None:
    match line:
        case ast.Assign(targets=[ast.Name(id="name")]) | ast.AnnAssign(target=ast.Name(id="name")):
            return line.value
    return None
