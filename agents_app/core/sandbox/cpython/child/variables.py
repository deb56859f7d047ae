"""Saves the variables when a block ends, and loads them."""

import pickle
import sys
from typing import Any

from . import pickling
from .wire import MAX_STATE_BYTES

_TAG = f"1 {sys.implementation.cache_tag}\n".encode()
"""The format, and the Python version. A pickled function holds bytecode, which can crash another version."""
_MAX_VARIABLE_BYTES = MAX_STATE_BYTES - 1_000_000
_TOO_LARGE = f"too large: all variables together may take {MAX_STATE_BYTES // 10**6} MB"
_MAX_NAMED = 20


def load(state: bytes) -> tuple[Any, dict[str, Any]]:
    """Return the surroundings and the variables that were saved."""
    if not state.startswith(_TAG):
        raise ValueError("another version of Python saved them")
    loaded: tuple[Any, dict[str, Any]] = pickle.loads(memoryview(state)[len(_TAG) :])
    return loaded


def save(namespace: dict[str, Any], surroundings: Any) -> tuple[bytes, str]:
    """Return the state, and a note on the variables that had to be dropped.

    The namespace is then filled from that state. So the next block starts from the same values here as on another
    worker, down to the order of a set.
    """
    variables = {name: value for name, value in namespace.items() if _is_variable(name, value)}
    dropped: dict[str, str] = {}
    try:
        state, loaded = _round_trip(surroundings, variables)
    except BaseException:
        state, loaded = _save_what_works(surroundings, variables, dropped)
    for name in variables:
        del namespace[name]
    namespace.update(loaded)
    return state, _note(dropped)


def _is_variable(name: object, value: Any) -> bool:
    if not isinstance(name, str) or (name.startswith("__") and name.endswith("__")):
        return False
    return name not in pickling.provided or pickling.provided[name] is not value


def _round_trip(surroundings: Any, variables: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    state = _TAG + pickling.dumps((surroundings, variables), MAX_STATE_BYTES - len(_TAG))
    return state, load(state)[1]


def _save_what_works(
    surroundings: Any, variables: dict[str, Any], dropped: dict[str, str]
) -> tuple[bytes, dict[str, Any]]:
    sizes = {}
    for name, value in variables.items():
        try:
            data = pickling.dumps(value, _MAX_VARIABLE_BYTES)
            pickle.loads(data)
            sizes[name] = len(data)
        except (pickling.TooLarge, MemoryError):
            dropped[name] = _TOO_LARGE
        except BaseException:
            dropped[name] = type(value).__name__
    while True:
        try:
            return _round_trip(surroundings, {name: variables[name] for name in sizes})
        except (pickling.TooLarge, MemoryError):
            # Of two that are equally large, keep the older. The newer is more often derived from it.
            largest = max(reversed(sizes), key=sizes.__getitem__)
            dropped[largest] = _TOO_LARGE
            del sizes[largest]


def _note(dropped: dict[str, str]) -> str:
    if not dropped:
        return ""
    named = [f"{name[:80]} ({reason[:80]})" for name, reason in dropped.items()]
    more = f" and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    return f"These variables could not be saved, and are gone: {', '.join(named[:_MAX_NAMED])}{more}."
