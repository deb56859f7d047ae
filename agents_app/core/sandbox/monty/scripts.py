"""Chooses which of a script tool's generators become lazy.

A stored script may index a generator or read it twice, because Monty made it a list. So only those become lazy that
are read once, where they are written.
"""

import ast
from itertools import pairwise

from .syntax import assigned, is_lazy, last_name, names, needs_its_scope

_REPEATING = ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp | ast.Lambda


def read_in_place(tree: ast.Module) -> set[ast.AST]:
    own, values, everywhere = assigned(ast.walk(tree)), _used_at_once(tree), names(tree)
    lazy: set[ast.AST] = set()

    def mark(node: ast.AST) -> None:
        node = values.get(node, node)
        if isinstance(node, ast.GeneratorExp) and not needs_its_scope(node, everywhere):
            lazy.add(node)
        elif isinstance(node, ast.Call) and is_lazy(node) and last_name(node.func) not in own:
            lazy.add(node)
            if last_name(node.func) != "reversed":
                for argument in node.args:
                    mark(argument)

    for node in ast.walk(tree):
        match node:
            case ast.For(iter=source) | ast.comprehension(iter=source):
                mark(source)
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[source]) if is_lazy(source):
                mark(source)
            case ast.Call(func=ast.Name(id="any" | "all" | "next" as name), args=[source, *_]) if name not in own:
                mark(source)
    return lazy


def _used_at_once(tree: ast.Module) -> dict[ast.AST, ast.AST]:
    """Map each name that is read only once, by the statement after its assignment, to its value."""
    every_name, values = names(tree), dict[ast.AST, ast.AST]()
    bodies = [getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse")]
    for first, second in (pair for body in bodies if isinstance(body, list) for pair in pairwise(body)):
        match first, second:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value),
                ast.For(iter=use)
                | ast.If(test=use)
                | ast.Assign(value=use)
                | ast.Expr(value=use)
                | ast.Return(value=ast.expr() as use),
            ) if is_lazy(value) and every_name[name] == 2:
                nodes = list(ast.walk(use))
                if not any(isinstance(node, _REPEATING) for node in nodes):
                    values.update({node: value for node in nodes if isinstance(node, ast.Name) and node.id == name})
    return values
