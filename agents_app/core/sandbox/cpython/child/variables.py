"""Saves the variables when a block ends, and loads them.

A state is a tag and then, compressed, pickles that share their objects: the surroundings, and each variable in turn.
"""

import gzip
import hashlib
import io
import itertools
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

from . import own_modules, pickling
from .wire import MAX_VARIABLES_BYTES

_TAG = f"1 {sys.implementation.cache_tag}\n".encode()
"""The format, and the Python version. A pickled function holds bytecode, which can crash another version."""
_MAX_NAMED = 20
_PIECE_BYTES = 500_000
_compressed: dict[bytes, bytes] = {}
"""The pieces of the last state, by their hash. Most blocks leave the large variables as they were."""


class _TooLarge(Exception):
    pass


class _Unusable(Exception):
    def __init__(self, name: str, cause: BaseException) -> None:
        super().__init__(f"{name}: {type(cause).__name__}")
        self.name, self.cause = name, cause


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_VARIABLES_BYTES:
            raise _TooLarge
        # An array in Fortran order can be read only through `raw`.
        return super().write(data.raw() if hasattr(data, "raw") else data)


def load(state: bytes, namespace: dict[str, Any], prepare: Callable[[Any], None]) -> None:
    """Pass the surroundings to `prepare`, and then put the variables in the namespace."""
    if not state.startswith(_TAG):
        raise ValueError("another version of Python saved them")
    _unpickle(gzip.decompress(state[len(_TAG) :]), namespace, prepare)


def _unpickle(pickles: bytes, namespace: dict[str, Any], prepare: Callable[[Any], None]) -> None:
    """Add the variables one by one, because loading one may run code that reads an earlier one."""
    pickling.forget_definitions()
    unpickler = pickle.Unpickler(io.BytesIO(pickles))
    names, surroundings = unpickler.load()
    prepare(surroundings)
    for name in names:
        try:
            namespace[name] = unpickler.load()
        except BaseException as error:
            raise _Unusable(name, error) from None


def save(namespace: dict[str, Any], surroundings: Any, imports: Iterable[tuple[str, str]]) -> tuple[bytes, str]:
    """Return the state, and a note on the variables that had to be dropped.

    The namespace is then filled from that state. So the next block starts from the same values here as on another
    worker, down to the order of a set, and a value that cannot be loaded is found at once.
    """
    variables = {name: value for name, value in namespace.items() if _is_variable(name, value)}
    # `with open(...) as f` leaves one behind so often that it should not cost a second pass.
    dropped = {name: "a file" for name, value in variables.items() if _is_file(value)}
    modules = own_modules.loaded()
    while True:
        kept = {name: value for name, value in variables.items() if name not in dropped}
        try:
            pickles, bounds = _pickle(kept, surroundings, imports)
            for name in variables:
                namespace.pop(name, None)
            _unpickle(pickles, namespace, lambda surroundings: None)
        except _Unusable as error:
            pickling.forget_definitions()
            sys.modules.update(modules)
            namespace.update(variables)
            dropped[error.name] = _reason(variables[error.name], error.cause)
        else:
            return _TAG + _compress(pickles, bounds), _note(dropped)


def _is_variable(name: object, value: Any) -> bool:
    if not isinstance(name, str) or (name.startswith("__") and name.endswith("__")):
        return False
    return name not in pickling.provided or pickling.provided[name] is not value


def _is_file(value: Any) -> bool:
    return type(value) in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def _pickle(
    variables: dict[str, Any], surroundings: Any, imports: Iterable[tuple[str, str]]
) -> tuple[bytes, list[int]]:
    """Return the pickles, and where each large one starts and ends."""
    file, bounds = _Bounded(), []
    pickler = pickling.Pickler(file, imports)
    pickler.dump((list(variables), surroundings))
    for name, value in variables.items():
        start = file.tell()
        try:
            pickler.dump(value)
        except BaseException as error:
            raise _Unusable(name, error) from None
        if file.tell() - start > _PIECE_BYTES:
            bounds += [start, file.tell()]
    return file.getvalue(), bounds


def _compress(pickles: bytes, bounds: list[int]) -> bytes:
    """Writing a state to the database takes longer than all else, so it pays to make it small."""
    known, pieces = _compressed.copy(), []
    _compressed.clear()
    for start, end in itertools.pairwise([0, *bounds, len(pickles)]):
        for offset in range(start, end, _PIECE_BYTES):
            piece = pickles[offset : min(offset + _PIECE_BYTES, end)]
            key = hashlib.sha256(piece).digest()
            _compressed[key] = known.get(key) or gzip.compress(piece, 1, mtime=0)
            pieces.append(_compressed[key])
    return b"".join(pieces)


def _reason(value: Any, cause: BaseException) -> str:
    if isinstance(cause, _TooLarge):
        return f"too large: all variables together may take {MAX_VARIABLES_BYTES // 10**6} MB"
    return "too large for the memory that was left" if isinstance(cause, MemoryError) else type(value).__name__


def _note(dropped: dict[str, str]) -> str:
    if not dropped:
        return ""
    named = [f"{name[:80]} ({reason[:80]})" for name, reason in dropped.items()]
    more = f" and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    return f"These variables could not be saved, and are gone: {', '.join(named[:_MAX_NAMED])}{more}."
