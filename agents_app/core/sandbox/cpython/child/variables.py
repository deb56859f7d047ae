"""Saves the variables when a block ends, and loads them.

A state is a tag and then a row of pickles that share their objects: the surroundings, and each variable in turn.
"""

import io
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

from . import pickling
from .wire import MAX_STATE_BYTES

_TAG = f"1 {sys.implementation.cache_tag}\n".encode()
"""The format, and the Python version. A pickled function holds bytecode, which can crash another version."""
_MAX_NAMED = 20


class _TooLarge(Exception):
    pass


class _Unusable(Exception):
    def __init__(self, name: str, cause: BaseException) -> None:
        super().__init__(f"{name}: {type(cause).__name__}")
        self.name, self.cause = name, cause


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_STATE_BYTES:
            raise _TooLarge
        # An array in Fortran order can be read only through `raw`.
        return super().write(data.raw() if hasattr(data, "raw") else data)


def load(state: bytes, namespace: dict[str, Any], prepare: Callable[[Any], None]) -> None:
    """Pass the surroundings to `prepare`. Add the variables one by one, as loading may run code that reads them."""
    file = io.BytesIO(state)
    if file.readline() != _TAG:
        raise ValueError("another version of Python saved them")
    pickling.forget_classes()
    unpickler = pickle.Unpickler(file)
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
    while True:
        kept = {name: value for name, value in variables.items() if name not in dropped}
        try:
            state = _dumps(kept, surroundings, imports)
            for name in variables:
                namespace.pop(name, None)
            load(state, namespace, lambda surroundings: None)
        except _Unusable as error:
            namespace.update(variables)
            dropped[error.name] = _reason(variables[error.name], error.cause)
        else:
            return state, _note(dropped)


def _is_variable(name: object, value: Any) -> bool:
    if not isinstance(name, str) or (name.startswith("__") and name.endswith("__")):
        return False
    return name not in pickling.provided or pickling.provided[name] is not value


def _is_file(value: Any) -> bool:
    return type(value) in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def _dumps(variables: dict[str, Any], surroundings: Any, imports: Iterable[tuple[str, str]]) -> bytes:
    file = _Bounded()
    file.write(_TAG)
    pickler = pickling.Pickler(file, imports)
    pickler.dump((list(variables), surroundings))
    for name, value in variables.items():
        try:
            pickler.dump(value)
        except BaseException as error:
            raise _Unusable(name, error) from None
    return file.getvalue()


def _reason(value: Any, cause: BaseException) -> str:
    if isinstance(cause, _TooLarge):
        return f"too large: all variables together may take {MAX_STATE_BYTES // 10**6} MB"
    return "too large for the memory that was left" if isinstance(cause, MemoryError) else type(value).__name__


def _note(dropped: dict[str, str]) -> str:
    if not dropped:
        return ""
    named = [f"{name[:80]} ({reason[:80]})" for name, reason in dropped.items()]
    more = f" and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    return f"These variables could not be saved, and are gone: {', '.join(named[:_MAX_NAMED])}{more}."
