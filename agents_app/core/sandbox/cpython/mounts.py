"""What a sandbox under bubblewrap sees of the host: Python, shared libraries, time zones and fonts, all read-only."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .interpreter import Interpreter

_SYSTEM = (
    *("/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/etc/ld.so.cache"),
    *("/usr/share/zoneinfo", "/usr/share/fonts"),
    # Debian's numpy and matplotlib keep parts of themselves here.
    *("/etc/alternatives", "/etc/matplotlibrc", "/usr/share/matplotlib"),
)
_IN_A_PREFIX = ("lib", "lib64", "pyvenv.cfg", "share/zoneinfo")


def arguments(interpreter: Interpreter, hidden: Iterable[Path]) -> list[str]:
    program = interpreter.executable.resolve()
    prefixes = {each for prefix in interpreter.prefixes for each in (prefix, prefix.resolve())}
    wanted = {*map(Path, _SYSTEM), *(prefix / part for prefix in prefixes for part in _IN_A_PREFIX), program}
    present = {path for path in wanted if os.path.exists(path)}
    shown = sorted(path for path in present if present.isdisjoint(path.parents))
    result = [word for path in shown for word in ("--ro-bind", str(path), str(path))]
    if interpreter.executable != program and present.isdisjoint(interpreter.executable.parents):
        result += ["--symlink", str(program), str(interpreter.executable)]
    return [*result, *_covers(shown, hidden, [program, *(prefix.resolve() for prefix in prefixes)])]


def _covers(shown: list[Path], hidden: Iterable[Path], needed: list[Path]) -> Iterator[str]:
    """Cover each of the site's paths that lies in a shown folder, as it does if the site was installed with pip."""
    real = {path.resolve() for path in hidden if os.path.exists(path)}
    real = {path for path in real if not _holds_python(path, needed)}
    sources = {folder: folder.resolve() for folder in shown}
    for path in sorted(path for path in real if real.isdisjoint(path.parents)):
        for folder, source in sources.items():
            if source in path.parents:
                place = str(folder / path.relative_to(source))
                yield from (
                    ("--tmpfs", place, "--remount-ro", place) if path.is_dir() else ("--ro-bind", os.devnull, place)
                )


def _holds_python(path: Path, needed: list[Path]) -> bool:
    """Whether covering it would take Python or its libraries away. An installed site's BASE_DIR is site-packages."""
    is_library_folder = path.name in ("site-packages", "dist-packages", "lib") or os.path.exists(path / "os.py")
    return (
        is_library_folder
        or os.path.exists(path / "site-packages")
        or any(path in (each, *each.parents) for each in needed)
    )
