"""Finds the installed libraries, and adjusts some of them as they are imported."""

import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any


def installed() -> list[str]:
    folders = [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]
    names = {module.name for module in pkgutil.iter_modules(folders)} - sys.stdlib_module_names
    return sorted(name for name in names if name.isidentifier() and not name.startswith("_"))


def after_import(name: str, adjust: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adjust(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Adjuster(name, adjust))


class _Adjuster:
    def __init__(self, name: str, adjust: Callable[[Any], None]) -> None:
        self._name, self._adjust = name, adjust

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                self._adjust(module)

            vars(spec.loader)["exec_module"] = execute_and_adjust
        return spec
