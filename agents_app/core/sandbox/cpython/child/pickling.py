"""Pickles the model's values so that its functions come back attached to the live namespace."""

import io
import sys
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle

provided: dict[str, Any] = {}
"""What the prelude defines. Every process makes these anew, so they are saved by name."""
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


class TooLarge(Exception):
    pass


def dumps(value: Any, limit: int) -> bytes:
    file = _Bounded(limit)
    _Pickler(file).dump(value)
    return file.getvalue()


class _Bounded(io.BytesIO):
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise TooLarge
        # An array in Fortran order can be read only through `raw`.
        return super().write(data.raw() if hasattr(data, "raw") else data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._names = {id(value): name for name, value in provided.items() if value is not RuntimeError}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._names:
            return _provided, (self._names[id(value)],)
        # cloudpickle would give each function a copy of the globals that it reads, and of its closure.
        if kind is FunctionType and value.__globals__ is vars(sys.modules["__main__"]):
            state = {name: getattr(value, name) for name in (*_FUNCTION_ATTRIBUTES, "__annotations__", "__dict__")}
            return _function, (value.__code__, value.__closure__), state, None, None, _set_attributes
        if kind is CellType:
            return _cell, (), _cell_state(value), None, None, _set_attributes
        # cloudpickle would turn an open file into a copy of its text.
        if kind is io.TextIOWrapper:
            raise TypeError("a file cannot be saved")
        if isinstance(value, BaseException) and kind.__module__ == "__main__":
            # The default calls the class with `args`, which fails if it has an `__init__` of its own.
            return _exception, (kind,), {"args": value.args, **vars(value)}, None, None, _set_attributes
        return super().reducer_override(value)


def _provided(name: str) -> Any:
    return provided[name]


def _function(code: CodeType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(sys.modules["__main__"]), closure=closure)


def _cell() -> CellType:
    return CellType()


def _cell_state(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def _exception(kind: type[BaseException]) -> BaseException:
    return kind.__new__(kind)


def _set_attributes(target: object, state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        object.__setattr__(target, name, value)
