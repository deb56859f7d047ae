"""Makes random values and the order of a folder's files come out the same when a block is run again."""

import hashlib
import os
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, Self

from .libraries import after_import


class Chance:
    """Replaces the system's random bytes, from which uuid4, secrets and numpy's generators all start.

    The seed is secret, so the bytes cannot be guessed from outside.
    """

    def __init__(self) -> None:
        self._seed, self._draws, self._first_seed = "", 0, ""
        system_bytes, seed_generator = os.urandom, random.Random.seed

        def urandom(size: int) -> bytes:
            # A warm process has already done imports that a fresh one has still to do.
            return system_bytes(size) if size < 0 or _is_importing() else self._draw(size)

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            is_for_code = a is None and _caller_outside_random() == "__main__"
            seed_generator(generator, self._draw(32) if is_for_code else a, version)

        urandom.__module__, urandom.__qualname__ = "os", "urandom"
        vars(os).update(urandom=urandom)
        setattr(random.Random, "seed", seed)  # noqa: B010
        vars(random).update(_urandom=urandom, seed=vars(random)["_inst"].seed)
        after_import("numpy.random", lambda module: module.seed(list(_bytes(f"numpy {self._first_seed}", 32))))
        _sort_listings()

    def start_block(self, seed: str) -> None:
        self._seed, self._draws = seed, 0
        if not self._first_seed:
            self._first_seed = seed
            random.seed(_bytes(f"random {seed}", 32))

    def state(self) -> tuple[Any, ...]:
        """The global generators carry on between blocks, so that a seed which the code set keeps its effect."""
        numpy_random = sys.modules.get("numpy.random")
        return self._first_seed, random.getstate(), numpy_random and numpy_random.get_state(legacy=False)

    def restore(self, state: tuple[Any, ...]) -> None:
        self._first_seed, python_state, numpy_state = state
        if numpy_state:
            __import__("numpy.random").random.set_state(numpy_state)
        random.setstate(python_state)

    def _draw(self, size: int) -> bytes:
        self._draws += 1
        return _bytes(f"{self._draws} {self._seed}", size)


def _bytes(seed: str, size: int) -> bytes:
    return hashlib.shake_256(seed.encode()).digest(size)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame in _callers())


def _caller_outside_random() -> str | None:
    modules = (frame.f_globals.get("__name__") for frame in _callers())
    return next((module for module in modules if module not in (__name__, "random")), None)


class _Entries:
    """What `os.scandir` returns, in the order of the names."""

    def __init__(self, entries: Any) -> None:
        with entries:
            self._entries = iter(sorted(entries, key=lambda entry: entry.name))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _sort_listings() -> None:
    """A folder lists its files by when they were made, and a fresh process makes them in another order."""
    list_names, scan = os.listdir, os.scandir

    def listdir(path: Any = None) -> list[Any]:
        return sorted(list_names(path))

    def scandir(path: Any = None) -> _Entries:
        return _Entries(scan(path))

    for function in (listdir, scandir):
        function.__module__, function.__qualname__ = "os", function.__name__
        setattr(os, function.__name__, function)
        os.supports_fd.add(function)
