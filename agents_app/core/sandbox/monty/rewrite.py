"""Rewrites code so that Monty gives CPython's values. The new code calls the functions in helpers.txt."""

import ast
from collections.abc import Collection
from typing import Any

from .members import MEMBERS, METHODS
from .syntax import HELPERS, PIPES, assigned, is_lazy, last_name, names

REGEX_FUNCTIONS = {"search", "match", "fullmatch", "findall", "finditer", "split", "sub", "subn"}
_ITEM, _ERROR = "_monty_item", "_monty_error"
_REPLACED = {"any", "all", "next", "hasattr", "getattr"}
_IMPORTED = {"timedelta", "dumps"}
_CORRECTED = {"strptime", "fromisoformat", *REGEX_FUNCTIONS}
# These read the whole of their first argument at once, so a list serves, and is faster.
_READERS = {
    *("list", "tuple", "set", "frozenset", "dict", "sum", "min", "max", "sorted", "Counter", "deque"),
    *("join", "extend", "update", "fromkeys", "fsum", "prod", "mean", "fmean", "median", "mode", "stdev", "variance"),
    *("pstdev", "pvariance", "quantiles", "union", "intersection", "difference", "symmetric_difference", "issubset"),
    *("parallel", "ToolResult"),
}
# These can reject an item, and then the calls for later items must not have been made.
_CHECKERS = {"sum", "min", "max", "set", "frozenset", "dict", "Counter"}
_PURE = {"len", "int", "float", "str", "bool", "abs", "round", "isinstance", "range", "tuple", "zip", "enumerate"}


class Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, lazy: Collection[ast.AST], *, is_script: bool) -> None:
        """`lazy` holds the generator expressions, and the calls such as `zip(...)`, that may be made lazy."""
        self._own = assigned(ast.walk(tree))
        self._lazy = lazy
        self._is_script = is_script
        assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign) and node.value in lazy]
        self._generators = assigned(target for node in assignments for target in node.targets)
        self._unordered = _where_order_is_unseen(tree)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):
            return node
        result = super().visit(node)
        for each in result if isinstance(result, list) else [result]:
            ast.copy_location(each, node)
        return result

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        if node not in self._lazy:
            return self._whole(node)
        self.generic_visit(node)
        result = node.elt
        for clause in reversed(node.generators):
            one = ast.comprehension(clause.target, ast.List([_name(_ITEM)], ast.Load()), clause.ifs, clause.is_async)
            parameters = ast.arguments([], [ast.arg(_ITEM)], None, [], [], None, [])
            result = _helper("generate", clause.iter, ast.Lambda(parameters, ast.ListComp(result, [one])))
            if clause is not node.generators[-1]:
                result = _helper("flatten", result)
        return result

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> ast.expr:
        plain = [_is_plain(clause.iter) for clause in node.generators]
        self.generic_visit(node)
        clauses = []
        for clause, is_plain in zip(node.generators, plain, strict=True):
            if not is_plain:
                clauses.append(ast.comprehension(ast.Name(_ITEM, ast.Store()), _helper("chunks", clause.iter), [], 0))
                clause.iter = _helper("chunk", _name(_ITEM))
            clauses.append(clause)
        node.generators = clauses
        return node

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        return self._ordered(self.visit_ListComp(node))

    def visit_Set(self, node: ast.Set) -> ast.expr:
        self.generic_visit(node)
        return self._ordered(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        corrected = [alias for alias in node.names if node.module == "re" and alias.name in REGEX_FUNCTIONS]
        node.names = [alias for alias in node.names if alias not in corrected]
        sources = [f"{alias.asname or alias.name} = {HELPERS}.REGEX[{alias.name!r}]" for alias in corrected]
        return [*([node] if node.names else []), *(_statement(source, at=node) for source in sources)]

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        return self.visit_ListComp(node)

    def visit_For(self, node: ast.For) -> ast.stmt:
        is_plain = _is_plain(node.iter)
        self.generic_visit(node)
        if not is_plain:
            is_turn = f"{HELPERS}.type({_ITEM}) is {HELPERS}.Turn"
            step = _statement(f"if {is_turn} and ({_ITEM} := {_ITEM}.step()) is {HELPERS}.END: continue", at=node.iter)
            node.body[:0] = [step, ast.copy_location(ast.Assign([node.target], _name(_ITEM)), node.target)]
            node.target, node.iter = ast.Name(_ITEM, ast.Store()), _helper("turns", node.iter)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, name = node.func, last_name(node.func)
        is_method = isinstance(function, ast.Attribute)
        if isinstance(function, ast.Attribute) and self._fills_in_steps(node):
            return _helper("add_each", self.visit(function.value), ast.Constant(name), self.visit(node.args[0]))
        if not is_method and self._reads_in_steps(node):
            self.generic_visit(node)
            node.func = _helper("own", function, ast.Constant(name))
            return self._ordered(node) if name == "set" and name not in self._own else node
        reads_all = name in _READERS and (is_method or name not in self._own)
        node.args = [
            self._whole(each) if reads_all and each is node.args[0] else self.visit(each) for each in node.args
        ]
        node.keywords = [self.visit(each) for each in node.keywords]
        if isinstance(function, ast.Attribute) and name in REGEX_FUNCTIONS and _needs_helper(function):
            node.func = _helper("regex_method", self.visit(function.value), ast.Constant(name))
        elif name in _IMPORTED and (not isinstance(function, ast.Attribute) or isinstance(function.value, ast.Name)):
            node.func = _helper("own", function, ast.Constant(name))
        elif isinstance(function, ast.Attribute) and not _needs_helper(function):
            function.value = self.visit(function.value)
        elif isinstance(function, ast.Name) and (name in _REPLACED or (name in PIPES and node in self._lazy)):
            node.func = _helper("own", function, ast.Constant(name))
        else:
            node.func = self.visit(function)
        return self._ordered(node) if name == "set" and not is_method and name not in self._own else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr in METHODS:
            return _helper("attribute", node.value, ast.Constant(node.attr))
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        node.value = self._whole(node.value) if isinstance(node.ctx, ast.Load) else self.visit(node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        target = node.targets[0]
        if len(node.targets) > 1 or not self._is_generator(node.value):
            node.value = self.visit(node.value)
        elif isinstance(target, ast.Tuple | ast.List):
            has_star = any(isinstance(each, ast.Starred) for each in target.elts)
            node.value = _helper("unpack", self.visit(node.value), ast.Constant(None if has_star else len(target.elts)))
        else:
            is_slice = isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice)
            node.value = self._whole(node.value) if is_slice else self.visit(node.value)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        node.value = self._whole(node.value) if self._is_generator(node.value) else self.visit(node.value)
        node.target = self.visit(node.target)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        searches = len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn)
        searches = searches and self._is_generator(node.comparators[0])
        self.generic_visit(node)
        if not searches:
            return node
        found = _helper("contains", node.left, node.comparators[0])
        return found if isinstance(node.ops[0], ast.In) else ast.UnaryOp(ast.Not(), found)

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for target in node.targets:
            if isinstance(target, ast.Tuple | ast.List):
                statements += self.visit_Delete(ast.Delete(target.elts))
            elif isinstance(target, ast.Subscript):
                key = target.slice
                if isinstance(key, ast.Slice):
                    parts = [self.visit(part or ast.Constant(None)) for part in (key.lower, key.upper, key.step)]
                    key = _helper("slice", *parts)
                else:
                    key = self.visit(key)
                statements.append(ast.Expr(_helper("delete", self.visit(target.value), key)))
            else:
                statements.append(ast.Delete([target]))
        return statements or [ast.Pass()]

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        """Monty blames a `try` statement's last line for any error that passes through it. Blame its first instead."""
        self.generic_visit(node)
        last = node.finalbody or node.handlers[-1].body
        if not isinstance(last[-1], ast.Raise):
            last.append(_statement("None", at=node))
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        """Let no handler catch an error that CPython would not have raised: the code would go another way."""
        self.generic_visit(node)
        if not self._is_script:
            node.type = node.type or _name("BaseException")
            node.name = node.name or _ERROR
            node.body.insert(0, _statement(f"if {HELPERS}.is_gap({node.name}): raise", at=node))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        """Turn `super().method(...)` into `Base.method(self, ...)`."""
        base = node.bases[0] if len(node.bases) == 1 else None
        if isinstance(base, ast.Name) and base.id != node.name and "super" not in self._own:
            for method in node.body:
                if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef) and method.args.args:
                    _name_the_base(method, base.id, method.args.args[0].arg)
        self.generic_visit(node)
        return node

    def _is_generator(self, node: ast.expr) -> bool:
        return is_lazy(node) or (isinstance(node, ast.Name) and node.id in self._generators)

    def _may_call(self, node: ast.expr) -> bool:
        """Whether reading this iterable might call one of the agent's functions."""
        if not isinstance(node, ast.GeneratorExp):
            return not _is_plain(node) and not isinstance(node, ast.Starred)
        called = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
        return any(self._is_generator(clause.iter) and not is_lazy(clause.iter) for clause in node.generators) or any(
            last_name(each) not in (METHODS if isinstance(each, ast.Attribute) else _PURE) for each in called
        )

    def _reads_in_steps(self, call: ast.Call) -> bool:
        name = last_name(call.func)
        if self._is_script or name not in _CHECKERS or not call.args:
            return False
        return (len(call.args) == 1 or name == "sum") and self._may_call(call.args[0])

    def _fills_in_steps(self, call: ast.Call) -> bool:
        """Whether `items.extend(...)` reads what it fills, or must keep the items from before a failed call."""
        match call:
            case ast.Call(func=ast.Attribute(attr="extend" | "update", value=owner), args=[source], keywords=[]):
                if last_name(owner) in MEMBERS or not (source in self._lazy or last_name(source) in self._generators):
                    return False
                return self._may_call(source) or bool(set(names(owner)) & set(names(source)))
        return False

    def _ordered(self, made: ast.expr) -> ast.expr:
        """Give a new set CPython's order. A stored script keeps the order that it had."""
        return made if self._is_script or made in self._unordered else _helper("ordered", made)

    def _whole(self, node: ast.expr) -> ast.expr:
        """Rewrite an iterable that is about to be read to its end."""
        if isinstance(node, ast.GeneratorExp):
            return ast.copy_location(self.visit_ListComp(ast.ListComp(node.elt, node.generators)), node)
        is_plain = _is_plain(node) or isinstance(node, ast.Starred)
        rewritten: ast.expr = self.visit(node)
        return rewritten if is_plain else _helper("drain", rewritten)


def _name_the_base(parent: ast.AST, base: str, instance: str) -> None:
    for node in ast.iter_child_nodes(parent):
        match node:
            case ast.ClassDef():
                continue
            case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="super"), args=[])) as method):
                method.value = _name(base)
                node.args.insert(0, _name(instance))
        _name_the_base(node, base, instance)


def _needs_helper(method: ast.Attribute) -> bool:
    """Whether Monty gets this call wrong, or cannot make it, as with `str.lower(text)`."""
    owner = last_name(method.value)
    if method.attr == "split" and owner == "re":
        return True
    return method.attr in _CORRECTED - {"split"} or MEMBERS.get(owner, {}).get(method.attr) == "method"


def _where_order_is_unseen(tree: ast.Module) -> set[ast.expr]:
    found: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            found += [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and last_name(node.func) in ("len", "sorted") and not node.keywords:
            found += node.args
    for operand in found:
        if isinstance(operand, ast.BinOp):
            found.extend([operand.left, operand.right])
    return set(found)


def _is_plain(node: ast.expr) -> bool:
    """Whether this cannot be one of our generators, as far as the source shows."""
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("range", "sorted", "items", "keys", "values", "split", "splitlines")
    return isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict | ast.Constant | ast.ListComp)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _helper(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(_name(HELPERS), name, ast.Load()), list(arguments), [])


def _statement(source: str, *, at: ast.AST) -> ast.stmt:
    statement = ast.parse(source).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement
