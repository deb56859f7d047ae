"""Tracks the `with` statements that the code is inside. final_answer never returns, so it must leave them itself.

Otherwise a workbook or an archive that was still open would be handed to the person unfinished.
"""

import ast
import builtins
from contextlib import suppress
from typing import Any

_NAME = "__tracked__"
_entered: list["_Tracked"] = []


def install() -> None:
    vars(builtins)[_NAME] = _tracked


def start_block() -> None:
    _entered.clear()


def track(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        for item in node.items if isinstance(node, ast.With) else ():
            function = ast.copy_location(ast.Name(_NAME, ast.Load()), item.context_expr)
            item.context_expr = ast.copy_location(ast.Call(function, [item.context_expr], []), item.context_expr)


def leave_all() -> None:
    for each in _entered[::-1]:
        with suppress(BaseException):
            each.__exit__(None, None, None)


def _tracked(manager: Any) -> Any:
    """Leave anything else as it is, so that Python gives its usual error."""
    return _Tracked(manager) if hasattr(type(manager), "__enter__") and hasattr(type(manager), "__exit__") else manager


class _Tracked:
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        value = self._manager.__enter__()
        _entered.append(self)
        return value

    def __exit__(self, *error: object) -> Any:
        with suppress(ValueError):
            _entered.remove(self)
        return self._manager.__exit__(*error)
