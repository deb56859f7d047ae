"""Parsing code, and questions about its tree that the refusals and the rewrite share."""

import ast
import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterable

from . import fstrings

# Saved states hold the helpers under this name. Change the number when helpers.txt changes, so that they get it anew.
HELPERS = "_monty1"
# The tree takes a few hundred times the memory of its source.
MAX_CODE_CHARACTERS = 200_000
_WARNING_FILTERS = threading.Lock()
PIPES = {"zip", "enumerate", "map", "filter", "reversed"}


class Refused(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


def parse(code: str) -> ast.Module:
    if len(code) > MAX_CODE_CHARACTERS:
        raise Refused(None, f"The code is over {MAX_CODE_CHARACTERS:,} characters. Split it into several blocks.")
    try:
        # An escape such as "\d" would log a warning, or fail where warnings are errors.
        with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
            try:
                return ast.parse(code)
            except SyntaxError:
                return ast.parse(fstrings.portable(code, f"{HELPERS}.text"))
    except SyntaxError as error:
        message = f"SyntaxError: {error.msg}"
        if (sys.version_info < (3, 12) and re.search(r"""\bf["'].*\{""", error.text or "")) or "f-string" in message:
            message += '. If an f-string has quotes in its braces, assign that part first: n = row["n"]; f"{n}".'
        raise Refused(error.lineno, message) from None
    except ValueError as error:
        raise Refused(None, f"SyntaxError: {error}") from None


def last_name(node: ast.AST) -> str:
    """Return "b" for `b` or `a.b`, and "" for anything else."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def names(node: ast.AST) -> Counter[str]:
    return Counter(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that get a value in any scope, other than by an import."""
    found = set()
    for node in nodes:
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.arg(arg=name)
                | ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
            ):
                found.add(name)
    return found


def is_lazy(node: ast.AST) -> bool:
    """Whether this is a generator expression, or a call such as `zip(...)`."""
    is_pipe = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in PIPES
    return is_pipe or isinstance(node, ast.GeneratorExp)


def needs_its_scope(generator: ast.GeneratorExp, everywhere: Counter[str]) -> bool:
    """Whether it awaits, or sets with `:=` a name that is used outside it. Neither works from inside a lambda."""
    inside = names(generator)
    return any(
        isinstance(node, ast.Await)
        or (isinstance(node, ast.NamedExpr) and everywhere[node.target.id] > inside[node.target.id])
        for node in ast.walk(generator)
    )
