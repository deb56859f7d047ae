"""The members that CPython's built-in types have. Monty cannot list its own, and lacks some."""

import collections
import datetime
import decimal
import inspect
import re
import types
from typing import Literal

Kind = Literal["method", "static", "field"]

_TYPES: list[type] = [
    *(str, bytes, int, bool, float, list, tuple, dict, set, frozenset, range),
    *(type({}.keys()), type({}.values()), type({}.items()), types.FunctionType, types.BuiltinFunctionType),
    *(collections.Counter, collections.defaultdict, collections.deque, decimal.Decimal, re.Pattern, re.Match),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta),
]
_SPECIAL = ("__getitem__", "__contains__", "__len__", "__iter__", "__call__")


def _kind(owner: type, name: str) -> Kind:
    member = getattr(owner, name)
    if not callable(member):
        return "field"
    return "static" if inspect.isbuiltin(member) or inspect.ismethod(member) else "method"


MEMBERS: dict[str, dict[str, Kind]] = {
    owner.__name__: {name: _kind(owner, name) for name in dir(owner) if name[0] != "_" or name in _SPECIAL}
    for owner in _TYPES
}
METHODS = {name for members in MEMBERS.values() for name, kind in members.items() if kind != "field"}
