"""A plugin's code: kept apart from other plugins', and named by every file that it uses.

Files that it imports by name are found by reading its source. The rest, such as a module loaded
by a computed name or a file of weights, are seen when it uses them, and remembered in the cache.
"""

import json
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import invalidate_caches
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from gcdbench.provenance import released
from gcdbench.provenance.libraries import is_library_folder, is_own
from gcdbench.provenance.source_files import digest, reachable
from gcdbench.storage.cache import cache_root
from gcdbench.storage.files import atomic_write, fingerprint
from gcdbench.storage.ownership import OWN_SUFFIX

_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/")
_WRITE_THEIR_OWN_CODE = ("torch", "triton")


class Code:
    """Code with a fixed name, such as a built-in method's."""

    def __init__(self, name: str) -> None:
        self.at_import = name
        self.file: str | None = None  # Of a plugin that only its path can find.

    def fingerprint(self, settings: Collection[object] = ()) -> str:
        return self.at_import

    @contextmanager
    def active(self, settings: Collection[object] = ()) -> Iterator[None]:
        """Surrounds every call of the code, for a run with these values of its settings."""
        yield


class OwnCode(Code):
    """A user's plugin. It has its own `sys.path`, and its own copy of each of the user's modules,
    so two plugins may each have a `helper.py`, and what runs is what is on disk now."""

    current: "OwnCode | None" = None

    def __init__(self, folder: Path | None = None, package: Path | None = None) -> None:
        """`folder` is searched for imports. `package` is the plugin's own wherever it lies."""
        super().__init__("")
        self._package = package
        places = [*([str(folder)] if folder else []), *sys.path]
        self._path = sorted(places, key=lambda place: not is_library_folder(Path(place).resolve()))
        self._modules: dict[str, ModuleType] = {}
        self._hidden = list(self._own_modules())
        self._digests: dict[Path, str] = {}
        self._written: set[Path] = set()
        self._settings: Collection[object] = ()
        self._chosen_by_setting: set[Path] = set()
        self._main: Path | None = None
        self._memory: Path | None = None

    def load(self, import_plugin: Callable[[], ModuleType]) -> ModuleType:
        _watch()
        invalidate_caches()
        with self.active():
            module = import_plugin()
            self._main = Path(module.__file__ or "").resolve()
            for file in [self._main, *self._digests]:
                for path in reachable(file, self._is_own) - set(self._digests):
                    self._digests[path] = _current_digest(path)
        self.at_import = self.fingerprint()
        name = fingerprint(str(self._main), self.at_import) + OWN_SUFFIX
        self._memory = cache_root() / "digests" / "plugins" / name
        with suppress(OSError, ValueError, AttributeError):
            for file, is_chosen in json.loads(self._memory.read_bytes()).items():
                if (path := Path(file)).is_file():
                    self._digests[path] = _current_digest(path)
                    self._chosen_by_setting |= {path} if is_chosen else set()
        return module

    def fingerprint(self, settings: Collection[object] = ()) -> str:
        """Of all that it has used so far, less the files that only other runs' settings name."""
        others = self._chosen_by_setting and self._chosen_by_setting - _named_files(settings)
        return fingerprint(
            sorted(
                ("" if path == self._main else path.name, released.method_source(path) or content)
                for path, content in self._digests.items()
                if path not in others
            )
        )

    @contextmanager
    def active(self, settings: Collection[object] = ()) -> Iterator[None]:
        if OwnCode.current is self:
            yield
            return
        outer = OwnCode.current, sys.path, sys.dont_write_bytecode
        hidden = {name: sys.modules.pop(name) for name in self._hidden if name in sys.modules}
        sys.modules.update(self._modules)
        count, self._settings = len(sys.modules), settings
        # Python's bytecode cache misses an edit that keeps the file's size and second.
        OwnCode.current, sys.path, sys.dont_write_bytecode = self, self._path, True
        try:
            yield
        finally:
            if len(sys.modules) != count:
                self._modules = self._own_modules(self._digests)
            for name in self._modules:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
            self._path = sys.path
            OwnCode.current, sys.path, sys.dont_write_bytecode = outer

    def _is_own(self, path: Path) -> bool:
        return is_own(path) or bool(self._package and path.is_relative_to(self._package))

    def _own_modules(self, among: Collection[Path] | None = None) -> dict[str, ModuleType]:
        def is_own_module(module: ModuleType) -> bool:
            if not (spec := getattr(module, "__dict__", {}).get("__spec__")):
                return False
            if not spec.has_location:  # Perhaps a folder without an __init__.py.
                folders = spec.submodule_search_locations or ()
                return any(self._is_own(Path(folder).resolve()) for folder in folders)
            path = Path(spec.origin).resolve()
            is_used = among is None or path in among or path.suffix != ".py"
            return is_used and self._is_own(path)

        modules = dict(sys.modules)
        tops = {
            n for n, m in modules.items() if "." not in n and n[:2] != "__" and is_own_module(m)
        }
        return {name: m for name, m in modules.items() if name.partition(".")[0] in tops}

    def _ran(self, file: str, caller: FrameType) -> None:
        if file.startswith("<") or not self._is_own(path := Path(file).resolve()):
            return
        packages = (name.partition(".")[0] for name, _ in _callers(caller))
        runner = next((name for name in packages if name not in sys.stdlib_module_names), "")
        if runner not in _WRITE_THEIR_OWN_CODE and path.is_file():
            self._use(path)

    def _opened(self, file: str, flags: int, caller: FrameType) -> None:
        if file.endswith(".pyc") or not self._is_opener(caller):
            return
        path = Path(file).resolve()
        if flags & (os.O_WRONLY | os.O_TRUNC):
            self._written.add(path)
        elif path not in self._written and path.is_file() and self._is_own_data(path):
            self._use(path)

    def _is_own_data(self, path: Path) -> bool:
        if self._main and path.is_relative_to(self._main.parent):
            return True
        is_a_librarys_store = any(part.startswith(".") for part in path.parent.parts)
        return self._is_own(path) and not (is_a_librarys_store or str(path).startswith(_SYSTEM))

    def _is_opener(self, caller: FrameType) -> bool:
        """Whether the plugin asked for a file, itself or through a library."""
        for name, file in _callers(caller):
            if name.startswith(("gcdbench.", "importlib._", "linecache", "torch._")):
                return False
            if not file.startswith("<") and Path(file).resolve() in self._digests:
                return True
        return False

    def _use(self, path: Path) -> None:
        """The digest is taken at each use, since a long run may meet a file after an edit."""
        is_new, self._digests[path] = path not in self._digests, _current_digest(path)
        if is_new and self._memory:
            self._chosen_by_setting |= {path} & _named_files(self._settings)
            used = {str(file): file in self._chosen_by_setting for file in self._digests}
            # Without this memory, a later command only runs again what it could have reused.
            with suppress(OSError), atomic_write(self._memory) as file:
                file.write(json.dumps(used).encode())


def _named_files(settings: Collection[object]) -> set[Path]:
    return {Path(v).resolve() for v in settings if isinstance(v, str | Path) and os.path.isfile(v)}


def _current_digest(path: Path) -> str:
    status = path.stat()
    return _large_digest(path, status.st_ctime_ns) if status.st_size > 10**6 else digest(path)


@cache
def _large_digest(path: Path, changed: int) -> str:
    return digest(path)


def _callers(frame: FrameType | None) -> Iterator[tuple[str, str]]:
    """The module and file of each call on the stack, the innermost first."""
    while frame:
        yield frame.f_globals.get("__name__") or "", frame.f_code.co_filename
        frame = frame.f_back


@cache
def _watch() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not (code := OwnCode.current):
            return
        if event == "exec" and hasattr(arguments[0], "co_filename"):
            code._ran(arguments[0].co_filename, sys._getframe(1))
        elif event == "open" and not isinstance(arguments[0], int):
            code._opened(os.fsdecode(arguments[0]), arguments[2], sys._getframe(1))

    sys.addaudithook(hook)
