"""Pickles the model's values so that they come back as they were, attached to the live namespace."""

import functools
import gc
import importlib
import io
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, EnumType
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from . import own_modules, text_arrays

provided: dict[str, Any] = {}
"""What the prelude defines. Every process makes these anew, so they are saved by name."""
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_GLOBAL_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
_CACHED_FUNCTION = type(functools.cache(len))
_VIEWS = {
    type(getattr(kind(), name)()): getattr(kind, name)
    for kind in (dict, OrderedDict)
    for name in ("keys", "values", "items")
}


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
        self._modules = {id(vars(module)): module for module in own_modules.loaded().values()}
        self._markers: dict[str, dict[int, str]] = {}
        for module_of_code in self._modules.values():
            cloudpickle.register_pickle_by_value(module_of_code)

    def reducer_override(self, value: Any) -> Any:
        reduced = self._by_name.get(id(value)) or self._reduce_own(value) or _reduce_code(value)
        reduced = reduced or _reduce_object(value) or self._reduce_marker(value)
        if reduced:
            return reduced
        reduced = super().reducer_override(value)
        if isinstance(value, EnumType) and isinstance(reduced, tuple):
            # cloudpickle forgets what an enum's `__init__` stored on the members.
            members: Mapping[str, Enum] = value.__members__
            stored = {name: _public(vars(member)) for name, member in members.items()}
            return *reduced[:2], (reduced[5], reduced[2], stored), None, None, _fill_enum
        return reduced

    def _reduce_own(self, value: Any) -> tuple[Any, ...] | None:
        """cloudpickle would give each function a copy of the globals that it reads, and of its closure."""
        if type(value) is ModuleType and id(vars(value)) in self._modules:
            return _module, (value.__name__,), own_modules.contents(value), None, None, _set_attributes
        if type(value) is not FunctionType:
            return None
        module = self._modules.get(id(value.__globals__))
        if module is None and value.__globals__ is not vars(sys.modules["__main__"]):
            return None
        state = {name: getattr(value, name) for name in (*_FUNCTION_ATTRIBUTES, "__annotations__", "__dict__")}
        return _function, (value.__code__, value.__closure__, module), state, None, None, _set_attributes

    def _reduce_marker(self, value: Any) -> tuple[Any, ...] | None:
        """A library knows a marker such as `dataclasses.MISSING` by its identity, and takes a copy for a value."""
        kind = type(value)
        if kind.__bases__ != (object,) or kind.__module__ == "__main__" or getattr(value, "__dict__", None) != {}:
            return None
        if kind.__module__ not in self._markers:
            names = getattr(sys.modules.get(kind.__module__), "__dict__", {})
            found = {} if id(names) in self._modules else {id(each): name for name, each in names.items()}
            self._markers[kind.__module__] = found
        name = self._markers[kind.__module__].get(id(value))
        return (_imported, (kind.__module__, name)) if name and kind.__module__ != "builtins" else None


def forget_definitions() -> None:
    """Make the next load build the code's classes and modules anew, as another process would."""
    for name in own_modules.loaded():
        del sys.modules[name]
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()


def _reduce_code(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if kind is CellType:
        return _cell, (), _cell_state(value), None, None, _set_attributes
    if kind is _CACHED_FUNCTION and value.__module__ in ("__main__", *own_modules.loaded()):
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
        return _blank, (kind,), {"args": value.args, **vars(value)}, None, None, _set_attributes
    if kind in _VIEWS:
        # cloudpickle would cut it off from its dict.
        return _VIEWS[kind], (gc.get_referents(value)[0],)
    if kind is not defaultdict and issubclass(kind, defaultdict) and kind.__reduce__ is defaultdict.__reduce__:
        # The default loses the attributes of a subclass, such as those in an openpyxl worksheet.
        attributes = {"default_factory": value.default_factory, **getattr(value, "__dict__", {})}
        return _blank, (kind,), (attributes, list(dict.items(value))), None, None, _fill_dict
    return text_arrays.reduce(value)


def _provided(name: str) -> Any:
    return provided[name]


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _module(name: str) -> ModuleType:
    sys.modules[name] = ModuleType(name)
    return sys.modules[name]


def _function(code: CodeType, closure: tuple[CellType, ...] | None, module: ModuleType | None) -> FunctionType:
    return FunctionType(code, vars(module or sys.modules["__main__"]), closure=closure)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _cell() -> CellType:
    return CellType()


def _cell_state(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def _blank(kind: Any) -> Any:
    return kind.__new__(kind)


def _fill_dict(target: dict[Any, Any], state: tuple[dict[str, Any], list[tuple[Any, Any]]]) -> None:
    _set_attributes(target, state[0])
    dict.update(target, state[1])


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
