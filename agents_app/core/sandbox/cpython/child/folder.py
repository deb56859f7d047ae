"""The working folder: puts the run's files there, and finds what a block changed."""

import gc
import io
import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

MAX_FILES = 20
MAX_FILE_BYTES = 20_000_000
MAX_PATH_CHARACTERS = 255
_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")
_MAX_NAMED = 10
_UNCHANGED = 10**18
"""The time of change, in nanoseconds, that every kept file is given. Any write then shows, however soon it comes."""


def is_plain_path(path: str) -> bool:
    parts = path.split("/")
    is_relative = all(part not in ("", ".", "..") for part in parts)
    return is_relative and len(path) <= MAX_PATH_CHARACTERS and not _FORBIDDEN.search(path)


class Folder:
    def __init__(self, scratch: str | None) -> None:
        self.root = Path.cwd()
        if any(self.root.iterdir()) or not os.access(self.root, os.W_OK):
            raise OSError(f"The launcher must start Python in an empty, writable folder, which {self.root} is not.")
        self._kept: dict[str, tuple[int, ...]] = {}
        self._scratch = Path(scratch) if scratch else None
        self._not_scratch = {".cache", *(os.listdir(scratch) if scratch else ())}

    @property
    def paths(self) -> list[str]:
        return list(self._kept)

    def put(self, path: str, content: bytes) -> str:
        """Write one of the run's files. Return a note if that fails."""
        try:
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(content)
            self._keep(path)
        except OSError as error:
            self.remove(path)
            return f"{path} could not be put in the working folder: {error.strerror}."
        return ""

    def remove(self, path: str) -> None:
        self._kept.pop(path, None)
        with suppress(OSError):
            (self.root / path).unlink()

    def subfolders(self) -> list[str]:
        return [os.path.relpath(folder, self.root) for folder, _, _ in os.walk(self.root)]

    def make_subfolders(self, paths: list[str]) -> None:
        for path in paths:
            with suppress(OSError):
                (self.root / path).mkdir(parents=True, exist_ok=True)

    def changes(self) -> tuple[list[str], list[str], list[str]]:
        """Return the paths written and deleted, and notes. Remove what cannot be kept: no replay would find it."""
        found = self._entries()
        deleted = [path for path in self._kept if path not in found]
        written: list[str] = []
        refused: dict[str, list[str]] = {}
        for path, status in found.items():
            if self._kept.get(path) == _signature(status):
                continue
            if reason := _refusal(path, status, len(written)):
                refused.setdefault(reason, []).append(path)
                self.remove(path)
            else:
                written.append(path)
        for path in written:
            self._keep(path)
        for path in deleted:
            del self._kept[path]
        if scratch := self._clear_scratch():
            refused["only the working folder lasts"] = scratch
        return written, deleted, [f"Not kept, because {why}: {_listed(paths)}." for why, paths in refused.items()]

    def _entries(self) -> dict[str, os.stat_result]:
        paths = (Path(folder, name) for folder, folders, files in os.walk(self.root) for name in (*files, *folders))
        found = {str(path.relative_to(self.root)): path.lstat() for path in paths}
        return {path: status for path, status in found.items() if not stat.S_ISDIR(status.st_mode)}

    def _keep(self, path: str) -> None:
        os.utime(self.root / path, ns=(_UNCHANGED, _UNCHANGED))
        self._kept[path] = _signature((self.root / path).lstat())

    def _clear_scratch(self) -> list[str]:
        paths = (
            [path for path in self._scratch.iterdir() if path.name not in self._not_scratch] if self._scratch else []
        )
        for path in paths:
            with suppress(OSError):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        return [str(path) for path in paths]


def flush_open_files() -> None:
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError, RuntimeError):
                each.flush()


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _refusal(path: str, status: os.stat_result, count: int) -> str:
    if not stat.S_ISREG(status.st_mode):
        return "only ordinary files last, and links do not"
    if not is_plain_path(path):
        return f"a path may have {MAX_PATH_CHARACTERS} characters, and no control character or backslash"
    if status.st_size > MAX_FILE_BYTES:
        return f"a file may take {MAX_FILE_BYTES // 10**6} MB"
    return f"a block may write {MAX_FILES} files" if count >= MAX_FILES else ""


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(repr(path[:MAX_PATH_CHARACTERS]) for path in paths[:_MAX_NAMED]) + more
