"""Parses a model's code in the worker, without running it."""

import ast
import re

from ..sandbox.monty import fstrings
from ..sandbox.monty.syntax import MAX_CODE_CHARACTERS

_REPORTING = ("print", "final_answer", "len", "str", "round")
_ESCAPE = re.compile(r"""(\\[\\'"\r\nN])|\\""")


def parse(code: str) -> ast.Module | None:
    """Return the code's tree, or None if this Python cannot parse it. Strings in the tree lose their escapes."""
    if len(code) > MAX_CODE_CHARACTERS:
        return None
    return _parse(code) or _parse(fstrings.portable(code, "str"))


def _parse(code: str) -> ast.Module | None:
    try:
        # An escape such as "\d" would log a warning, or fail where warnings are errors.
        return ast.parse(_ESCAPE.sub(lambda escape: escape[1] or "/", code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_action(code: str) -> bool:
    """Whether the code parses and does something. Printed output and short prose often parse, but do nothing."""
    tree = parse(code)
    if tree is None:
        return False
    return any(isinstance(node, ast.Call | ast.stmt) and not _is_value(node) for node in ast.walk(tree))


def only_reports(code: str) -> bool:
    """Whether the code prints or answers, and calls none of the agent's other functions."""
    tree = parse(code)
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)] if tree else []
    return bool(called) and all(isinstance(each, ast.Name) and each.id in _REPORTING for each in called)


def _is_value(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) or (isinstance(node, ast.AnnAssign) and node.value is None)
