"""Refuses a block that would replace one of the functions that the sandbox gives it."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache

from ..sandbox import prelude
from .syntax import parse

_HELPERS = ("final_answer", "parallel", "ToolResult", "ToolError")
_MOST_NAMED = 5


@dataclass
class _Scope:
    global_names: set[str] = field(default_factory=set)


def refusal(code: str, functions: Collection[str]) -> str:
    """Return what to tell the model if the code rebinds or deletes a protected name, and otherwise ""."""
    tree = parse(code)
    if tree is None:
        return ""
    protected = {*functions, *_HELPERS, *_private_names()}
    advice: dict[str, str] = {}
    for name, node in sorted(_module_bindings(tree), key=lambda binding: _line(binding[1])):
        if name in protected and name not in advice:
            advice[name] = f"Line {_line(node)} {_advice(name, node, protected)}"
    if not advice:
        return ""
    return "\n".join(["None of this block was run.", *list(advice.values())[:_MOST_NAMED]])


def _advice(name: str, node: ast.AST, protected: Collection[str]) -> str:
    other = f"my_{name.lstrip('_')}"
    while other in protected:
        other += "_"
    what = f"`{name}`, which " + ("the sandbox needs" if name.startswith("_") else "is already defined for you")
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del):
        return f"would delete {what}. Leave it out of the `del`."
    if isinstance(node, ast.alias):
        return f"would replace {what}. It needs no import. To import something else of that name, add `as {other}`."
    if name == "final_answer":
        return f"would replace {what}. To answer, call it: final_answer(value). Name anything else `{other}`."
    return f"would replace {what}. Use another name, such as `{other}`."


def _line(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)


@cache
def _private_names() -> frozenset[str]:
    names = {name for name, _ in _module_bindings(ast.parse(prelude.source({})))}
    return frozenset({"_host", *(name for name in names if name.startswith("_") and name != "_")})


def _module_bindings(tree: ast.Module) -> list[tuple[str, ast.AST]]:
    """Return each place that binds or deletes a module's name. It loops, because a tree can outgrow the stack."""
    module = _Scope()
    found: list[tuple[str, ast.AST, _Scope]] = []
    pending: list[tuple[ast.AST, _Scope]] = [(tree, module)]
    while pending:
        node, scope = pending.pop()
        if isinstance(node, ast.Global):
            scope.global_names.update(node.names)
        elif name := _bound_name(node):
            found.append((name, node, scope))
        pending.extend(_children(node, scope))
    return [(name, node) for name, node, scope in found if scope is module or name in scope.global_names]


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


def _children(node: ast.AST, scope: _Scope) -> Iterator[tuple[ast.AST, _Scope]]:
    """Pair each child with the scope in which it binds names. A `:=` in a comprehension binds outside it."""
    inner: list[ast.AST] = []
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            inner = [*node.body]
        case ast.Lambda():
            inner = [node.body]
        case ast.comprehension() | ast.AnnAssign(value=None):
            inner = [node.target]
    own, own_scope = set(inner), _Scope()
    return ((child, own_scope if child in own else scope) for child in ast.iter_child_nodes(node))
