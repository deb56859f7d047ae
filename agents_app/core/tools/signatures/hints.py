"""Evaluates type hints that were left as text, with the names that a type checker would see."""

import ast
import builtins
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints

from .callables import Described


class Hints:
    """Create it while the function is being defined, when the enclosing function's names still exist."""

    def __init__(self, described: Described) -> None:
        function = described.function
        module = sys.modules.get(described.module)
        self._globals: dict[str, Any] = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
        self._locals = {each.__name__: each for each in getattr(function, "__type_params__", ())}
        for scope, is_class in _enclosing_scopes(described, self._globals):
            for name, value in scope.items():
                # A method named `date` or `list` must not hide the type.
                hides = name in self._globals or hasattr(builtins, name)
                if not (is_class and hides) or isinstance(value, type):
                    self._locals.setdefault(name, value)

    def evaluate(self, hint: Any) -> Any:
        """Return the hint's value, using only the names that exist at run time."""
        holder = SimpleNamespace(__annotations__={"hint": hint})
        return get_type_hints(holder, self._globals, self._locals, include_extras=True)["hint"]

    def evaluate_importing(self, hint: Any) -> Any:
        """Like `evaluate`, but run the statements under `if TYPE_CHECKING` that define the missing names."""
        tried: set[str] = set()
        while True:
            try:
                return self.evaluate(hint)
            except NameError as error:
                self._define(error, tried)

    def _define(self, missing: NameError, tried: set[str]) -> None:
        name, path = missing.name or "", self._globals.get("__file__", "")
        statements = list(_definitions(name, "".join(linecache.getlines(path, self._globals))))
        if name in tried or not statements:
            raise missing
        tried.add(name)
        code = compile(ast.Module(statements, []), path, "exec")
        while True:
            try:
                return exec(code, self._globals, self._locals)
            except NameError as error:  # An alias may need further names.
                self._define(error, tried)


def _enclosing_scopes(described: Described, module: dict[str, Any]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield the names of each class and function around the definition, innermost first, and whether it is a class."""
    for owner in getattr(described.owner, "__mro__", ()):
        yield dict(vars(owner)), True
    path = getattr(described.function, "__qualname__", "")
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is module and path.startswith(f"{frame.f_code.co_qualname}."):
            yield dict(frame.f_locals), not frame.f_code.co_flags & inspect.CO_OPTIMIZED


def _definitions(name: str, source: str) -> Iterator[ast.stmt]:
    """Yield the imports and assignments under `if TYPE_CHECKING` that bind the name, without their other names."""
    for block in ast.parse(source).body:
        if not (isinstance(block, ast.If) and ast.unparse(block.test).rpartition(".")[2] == "TYPE_CHECKING"):
            continue
        for statement in block.body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                statement.names = [each for each in statement.names if (each.asname or each.name).split(".")[0] == name]
                if statement.names:
                    yield statement
            elif isinstance(statement, ast.Assign | ast.AnnAssign):
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                if name in map(ast.unparse, targets):
                    yield statement
