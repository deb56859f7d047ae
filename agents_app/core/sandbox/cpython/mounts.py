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
    shown = {path for path in wanted if os.path.exists(path)}
    links = {interpreter.executable: str(program)} if interpreter.executable != program else {}
    places = set(_places(shown, hidden))
    covered = {place for place in places if os.path.isdir(place) and not _holds_libraries(place)} - shown
    # A file cannot be covered for good: SQLite deletes its journal and makes a new one. Nor can what does not exist
    # yet. So cover the folder that holds it, and show that folder's other entries one by one.
    for folder in {_nearest_folder(place) for place in places if not os.path.isdir(place)} - covered:
        if _is_visible(folder, shown, covered):
            covered.add(folder)
            entries = set(folder.iterdir()) - places
            links.update({entry: os.readlink(entry) for entry in entries - shown if entry.is_symlink()})
            shown |= entries - links.keys()
    return _in_order(shown - covered, covered, links)


def _places(shown: set[Path], hidden: Iterable[Path]) -> Iterator[Path]:
    """Yield where the site's paths would appear. They lie in a shown folder if the site was installed with pip."""
    sources = {folder: folder.resolve() for folder in shown}
    for path in {Path(os.path.realpath(path)) for path in hidden}:
        above = set(path.parents)
        yield from (folder / path.relative_to(source) for folder, source in sources.items() if source in above)


def _holds_libraries(folder: Path) -> bool:
    """An installed site's BASE_DIR may be site-packages itself, or a folder above it."""
    is_packages = folder.name in ("site-packages", "dist-packages")
    return is_packages or any(os.path.exists(folder / name) for name in ("site-packages", "dist-packages", "os.py"))


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.parents if os.path.isdir(parent))


def _is_visible(path: Path, shown: set[Path], covered: set[Path]) -> bool:
    nearest = next((each for each in (path, *path.parents) if each in shown or each in covered), None)
    return nearest is not None and nearest not in covered


def _in_order(shown: set[Path], covered: set[Path], links: dict[Path, str]) -> list[str]:
    """Mount outer folders first, and leave out each mount that would change nothing."""
    mounts, sealing = [], []
    for path in sorted({*shown, *covered, *links}):
        is_visible = _is_visible(path.parent, shown, covered)
        if path in covered and is_visible:
            mounts += ["--tmpfs", str(path)]
            sealing += ["--remount-ro", str(path)]
        elif path in shown and not is_visible:
            mounts += ["--ro-bind-try", str(path), str(path)]
        elif path in links and not is_visible:
            mounts += ["--symlink", links[path], str(path)]
    return mounts + sealing
