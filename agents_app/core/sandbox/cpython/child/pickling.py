"""Pickles the model's values so that they come back as they were, attached to the live namespace."""

import functools
import importlib
import io
import sys
from collections.abc import Iterable, Mapping
from enum import Enum, EnumType
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import cloudpickle

from . import text_arrays

provided: dict[str, Any] = {}
"""What the prelude defines. Every process makes these anew, so they are saved by name."""
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_GLOBAL_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
_CACHED_FUNCTION = type(functools.cache(len))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, imports: Iterable[tuple[str, str]]) -> None:
        """`imports` are the modules and names of `from a import b`. A copy of `b` would be cut off from its module."""
        super().__init__(file)
        self._by_name: dict[int, tuple[Any, ...]] = {}
        for module, name in (*_GLOBAL_GENERATORS, *imports):
            value = getattr(sys.modules.get(module), "__dict__", {}).get(name)
            # Saving by name needs built-ins itself.
            if value is not None and getattr(value, "__module__", None) != "builtins":
                self._by_name[id(value)] = _imported, (module, name)
        own = {name: value for name, value in provided.items() if value.__module__ != "builtins"}
        self._by_name.update({id(value): (_provided, (name,)) for name, value in own.items()})

    def reducer_override(self, value: Any) -> Any:
        reduced = self._by_name.get(id(value)) or _reduce_code(value) or _reduce_object(value)
        if reduced:
            return reduced
        reduced = super().reducer_override(value)
        if isinstance(value, EnumType) and isinstance(reduced, tuple):
            # cloudpickle forgets what an enum's `__init__` stored on the members.
            members: Mapping[str, Enum] = value.__members__
            stored = {name: _public(vars(member)) for name, member in members.items()}
            return *reduced[:2], (reduced[5], reduced[2], stored), None, None, _fill_enum
        return reduced


def forget_classes() -> None:
    """Make the next load build its classes anew, as another process would."""
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()


def _reduce_code(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    # cloudpickle would give each function a copy of the globals that it reads, and of its closure.
    if kind is FunctionType and value.__globals__ is vars(sys.modules["__main__"]):
        state = {name: getattr(value, name) for name in (*_FUNCTION_ATTRIBUTES, "__annotations__", "__dict__")}
        return _function, (value.__code__, value.__closure__), state, None, None, _set_attributes
    if kind is CellType:
        return _cell, (), _cell_state(value), None, None, _set_attributes
    if kind is _CACHED_FUNCTION and value.__module__ == "__main__":
        return _cached, (value.__wrapped__, value.cache_parameters())
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is MethodType and getattr(value.__func__, "__module__", "").startswith(f"{__package__}."):
        return getattr, (value.__self__, value.__name__)
    return None


def _reduce_object(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    # cloudpickle would turn an open file into a copy of its text.
    if kind is io.TextIOWrapper:
        raise TypeError("a file cannot be saved")
    if issubclass(kind, BaseException) and kind.__module__ == "__main__":
        # The default calls the class with `args`, which fails if it has an `__init__` of its own.
        return _exception, (kind,), {"args": value.args, **vars(value)}, None, None, _set_attributes
    return text_arrays.reduce(value)


def _provided(name: str) -> Any:
    return provided[name]


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _function(code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(sys.modules["__main__"]), closure=closure)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _cell() -> CellType:
    return CellType()


def _cell_state(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def _exception(kind: type[BaseException]) -> BaseException:
    return kind.__new__(kind)


def _public(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not (name.startswith("_") and name.endswith("_"))}


def _fill_enum(enum: Any, state: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
    set_state, class_state, stored = state
    set_state(enum, class_state)
    for name, attributes in stored.items():
        vars(enum[name]).update(attributes)


def _set_attributes(target: object, state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        object.__setattr__(target, name, value)
