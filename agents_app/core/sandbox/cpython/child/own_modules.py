"""Lets the code import its own files. Such a module is saved like a variable, since its file may change or go."""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from . import running

_INSTALLED = tuple(f"{folder}/" for folder in sys.path)
_NOT_SAVED = ("__builtins__", "__loader__", "__spec__")
_writable = ["/tmp/"]


def install(folder: str, imports: set[tuple[str, str]]) -> None:
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **named: Any) -> Any:
        """Track the imports and `with` statements of the code's own files, like those of a block."""
        source = running.parse(data, path, imports) if _is_own_path(path) else data
        return compile_source(loader, source, path, *more, **named)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment,method-assign]
    _writable.append(f"{folder}/")
    sys.meta_path.append(_Finder(folder))


def loaded() -> dict[str, ModuleType]:
    own = {name: module for name, module in list(sys.modules.items()) if _is_own(module)}
    return {name: module for name, module in own.items() if name == vars(module).get("__name__") != "__main__"}


def contents(module: ModuleType) -> dict[str, Any]:
    return {
        name: list(value) if name == "__path__" else value
        for name, value in vars(module).items()
        if name not in _NOT_SAVED
    }


def _is_own(module: object) -> bool:
    if type(module) is not ModuleType:
        return False
    return _is_own_path(vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), ""))


def _is_own_path(path: object) -> bool:
    return isinstance(path, str) and path.startswith(tuple(_writable)) and not path.startswith(_INSTALLED)


class _Finder:
    """Answers only the code's own imports, so an uploaded file cannot stand in for a library's optional module."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        frame = sys._getframe(1)
        while frame.f_back and "importlib" in frame.f_globals.get("__name__", ""):
            frame = frame.f_back
        importer = frame.f_globals.get("__name__", "")
        if path is not None or not (importer == "__main__" or _is_own(sys.modules.get(importer))):
            return None
        sys.path_importer_cache.pop(self._folder, None)  # The file may be newer than the cached listing.
        return PathFinder.find_spec(name, [self._folder])
