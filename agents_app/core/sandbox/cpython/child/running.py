"""Executes one block's code, and words its ending."""

import ast
import errno
import hashlib
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import contexts
from .confinement import NO_PROCESSES

_MAX_ERROR_CHARACTERS = 2000
_MAX_VALUE_CHARACTERS = 10_000
_RESERVE_BYTES = 4_000_000
"""Set aside while the code runs. Without it, code that fills the memory leaves none for saying so."""
_LIMITS = {errno.ENOSPC: "disk", errno.EFBIG: "disk", errno.ENOMEM: "memory", NO_PROCESSES: "processes"}


@dataclass(frozen=True)
class Outcome:
    value: str | None = None
    value_length: int = 0
    error: str = ""
    is_import_error: bool = False
    limit: str = ""


def parse(code: str | bytes, filename: str, imports: set[tuple[str, str]]) -> ast.Module:
    """Add each module and name that the code imports to `imports`. After `import a.b`, a variable holds only `a`."""
    tree = compile(code, filename, "exec", ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    imports.update(_imports(tree))
    contexts.track(tree)
    return tree


def run(code: str, namespace: dict[str, Any], imports: set[tuple[str, str]]) -> Outcome:
    # Functions from earlier blocks have other file names, so an error's line is always a line of this block.
    filename = f"<block {hashlib.sha256(code.encode(errors='replace')).hexdigest()[:8]}>"
    reserve = [bytes(_RESERVE_BYTES)]
    try:
        contexts.start_block()
        tree = parse(code, filename, imports)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        # Compile both parts first, so that a syntax error in the last line comes before any call.
        statements = compile(tree, filename, "exec")
        expression = compile(ast.Expression(last.value) if isinstance(last, ast.Expr) else "None", filename, "eval")
        exec(statements, namespace)
        value = eval(expression, namespace)
        return Outcome() if value is None else _shown(value)
    except SystemExit as error:
        return Outcome() if error.code in (None, 0) else _failure(error, filename)
    except BaseException as error:
        reserve.clear()
        return _failure(error, filename)


def _imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and node.module != "__main__":
            yield from ((node.module, alias.name) for alias in node.names)


def _shown(value: Any) -> Outcome:
    try:
        text = repr(value.data if type(value).__name__ == "ToolResult" else value)
    except (ValueError, RecursionError, MemoryError):
        text = "too large to show"
    return Outcome(value=text[:_MAX_VALUE_CHARACTERS], value_length=len(text))


def _failure(error: BaseException, filename: str) -> Outcome:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000))
    if limit := _limit(error):
        return Outcome(limit=limit)
    frames = traceback.walk_tb(error.__traceback__)
    lines: list[int | None] = [line for frame, line in frames if frame.f_code.co_filename == filename]
    message = _text(error)
    if isinstance(error, SyntaxError) and error.filename == filename:
        lines, message = [error.lineno], error.msg
    message = f"{type(error).__name__}: {message}".removesuffix(": ")
    if len(message) > _MAX_ERROR_CHARACTERS:
        message = f"{message[:_MAX_ERROR_CHARACTERS]}..."
    place = f" on line {lines[-1]}" if lines and lines[-1] else ""
    return Outcome(error=f"Error{place}: {message}", is_import_error=isinstance(error, ImportError))


def _limit(error: BaseException) -> str:
    """Name the limit that caused the error. Libraries often wrap it in an error of their own."""
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            break
        if isinstance(cause, MemoryError) or (isinstance(cause, ImportError) and "failed to map" in _text(cause)):
            return "memory"
        if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.errno in _LIMITS:
            return _LIMITS[cause.errno]
        if isinstance(cause, RuntimeError) and _text(cause) == "can't start new thread":
            return "threads"
        cause = cause.__cause__
    return ""


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
