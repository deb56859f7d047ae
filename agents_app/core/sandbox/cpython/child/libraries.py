"""Finds the installed libraries, and adjusts some of them as they are imported."""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_REQUIREMENT = re.compile(r"^Requires-Dist: (?!.*extra ==)([\w.-]+)", re.MULTILINE)


def installed() -> list[str]:
    """Return the import names. Those that no other package requires come first: someone chose to install them."""
    folders = [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]
    names = {module.name for module in pkgutil.iter_modules(folders)} - sys.stdlib_module_names
    required = {name.lower().replace("-", "_") for folder in folders for name in _requirements(Path(folder))}
    public = (name for name in names if name.isidentifier() and not name.startswith("_") and "__" not in name)
    return sorted(public, key=lambda name: (name.lower() in required, name.lower(), name))


def _requirements(folder: Path) -> Iterator[str]:
    for path in folder.glob("*.dist-info/METADATA"):
        with suppress(OSError):
            yield from _REQUIREMENT.findall(path.read_text(errors="replace").partition("\n\n")[0])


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
