"""Finds in a block's source what Monty would get wrong or cannot do, so that none of the block runs."""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from .advice import ANOTHER_WAY, CALL_IN_A_LOOP, INSTEAD, MODULES
from .syntax import HELPERS, Refused, assigned, is_lazy, last_name, names, needs_its_scope

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor"
_OTHERS = "init post_init repr str eq hash iter next enter exit call getitem setitem contains neg abs int float round"
# Monty accepts any other special method, and never calls it.
_SPECIAL_METHODS = {
    *(f"__{name}__" for name in _OTHERS.split()),
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")),
}
_BUILTINS = {name for name in dir(builtins) if not name.startswith("_")}
_SUPER = "Use super() only as super().method(...), in a method of a class with one base. Or write Base.method(self)."
_UNUSABLE = {
    "open": "PermissionError: There are no files here. Use your functions and `inputs`.",
    "eval": "eval is not supported. Write the code itself, or use json.loads for data.",
    "exec": "exec is not supported. Write the code itself.",
}


@dataclass(frozen=True, kw_only=True)
class Need:
    """Something that the block uses, and that only the installed Monty can say it has."""

    source: str
    """Code that fails if it is missing."""
    unless: str = "False"
    """An expression that is true if an earlier block gave the name another meaning."""
    refusal: Refused


def check(tree: ast.Module, functions: Collection[str]) -> None:
    """Raise Refused for the first thing that the code must not do."""
    nodes = list(ast.walk(tree))
    own, everywhere = assigned(nodes), names(tree)
    from_itertools = {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module == "itertools"
        for alias in node.names
    }
    for node in nodes:
        reason = _reason(node, everywhere, own)
        if isinstance(node, ast.Call) and _calls_back(
            node, {"itertools", "from_iterable", *from_itertools}, set(functions) - own
        ):
            reason = CALL_IN_A_LOOP
        if reason:
            raise Refused(getattr(node, "lineno", None), reason)


def _reason(node: ast.AST, everywhere: Counter[str], own: set[str]) -> str:
    match node:
        case ast.Yield() | ast.YieldFrom():
            return "This subset does not yet support yield. Return a list, or use a generator expression."
        case ast.Name(ctx=ast.Del()) | ast.Attribute(ctx=ast.Del()):
            return "del works only on items, as in del row[key]. Assign None instead."
        case ast.GeneratorExp() if needs_its_scope(node, everywhere):
            return (
                "A generator expression cannot await, or set with := a name that is used outside it. Write a for loop."
            )
        case ast.Attribute(value=ast.Name(id="re"), attr="A" | "ASCII"):
            return "re.ASCII is not supported. Write the characters out, as in [A-Za-z0-9_]."
        case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[ast.Constant(value=str(pattern)), *_]):
            if re.match(r"\(\?[imsx]*a", pattern):
                return "(?a) is not supported. Write the characters out, as in [A-Za-z0-9_]."
        case ast.ImportFrom(module="re") if any(alias.name == "*" for alias in node.names):
            return "Write `import re`, and call its functions as in re.sub(...)."
        case ast.ClassDef():
            _check_class(node, own, uses_super="super" in everywhere)
            _check_methods(node)
    return ""


def _check_class(node: ast.ClassDef, own: set[str], *, uses_super: bool) -> None:
    for base in node.bases:
        if isinstance(base, ast.Name) and base.id in _BUILTINS - own - {"object"}:
            advice = 'Raise ValueError("...") instead.' if _is_error(base.id) else "Keep one in an attribute."
            raise Refused(node.lineno, f"A class cannot inherit from {base.id}. {advice}")
    if uses_super and len(node.bases) > 1:
        raise Refused(node.lineno, _SUPER)
    for each in ast.walk(node):
        # Monty does not rename private attributes, so a class would share them with its base.
        if node.bases and isinstance(each, ast.Attribute) and each.attr[:2] == "__" != each.attr[-2:]:
            raise Refused(each.lineno, f"{each.attr} is not private here. Name it with one underscore.")
    for decorator in node.decorator_list:
        if isinstance(decorator, ast.Call) and any(keyword.arg == "order" for keyword in decorator.keywords):
            raise Refused(decorator.lineno, "A dataclass cannot have order. Sort with key=lambda item: ... instead.")


def _check_methods(node: ast.ClassDef) -> None:
    for member in node.body:
        is_method = isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)
        if getattr(member, "decorator_list", None) and is_method:
            message = "A method cannot have a decorator, such as @property. Write a plain method or function."
            raise Refused(member.lineno, message)
        for name in assigned([member] if is_method else getattr(member, "targets", [])):
            if name.startswith("__") and name.endswith("__") and name not in _SPECIAL_METHODS:
                advice = "Write an ordinary method, and call it yourself or pass it as key=."
                raise Refused(member.lineno, f"{name} is not supported. {advice}")


def _calls_back(call: ast.Call, itertools: set[str], functions: set[str]) -> bool:
    """Whether Monty's own code would have to call one of the agent's functions, where it cannot pause."""
    run_later: list[ast.expr] = []
    if last_name(call.func) in ("sorted", "sort", "min", "max"):
        run_later = [keyword.value for keyword in call.keywords if keyword.arg == "key"]
    elif {last_name(call.func), last_name(getattr(call.func, "value", call.func))} & itertools:
        run_later = [each for each in call.args if is_lazy(each) or isinstance(each, ast.Lambda | ast.Name)]
    for node in run_later:
        used = names(node)
        # The first source of a generator expression, and the arguments of zip(...), are evaluated at once.
        if isinstance(node, ast.GeneratorExp):
            used -= names(node.generators[0].iter)
        elif isinstance(node, ast.Call):
            for each in node.args:
                if isinstance(each, ast.Call) and not is_lazy(each):
                    used -= names(each)
        if functions & used.keys():
            return True
    return False


def needs(tree: ast.Module) -> Iterator[Need]:
    """Yield the modules, their members and the built-ins that a rewritten block uses."""
    nodes = list(ast.walk(tree))
    own = assigned(nodes)
    imported = {alias.asname or alias.name: alias.name for alias in nodes if isinstance(alias, ast.alias)}
    modules = {name: name for name in MODULES.split(", ") if name not in imported}
    modules |= {alias.asname or alias.name: alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    optional = {each for node in nodes if _catches_import_errors(node) for each in ast.walk(node)}
    for node in nodes:
        match node:
            case ast.Import() if node not in optional:
                yield from (_module(alias.name, node.lineno) for alias in node.names)
            case ast.ImportFrom(module=str(module), level=0) if node not in optional and module != "__future__":
                yield _module(module, node.lineno)
                for alias in node.names:
                    refusal = _missing(f"{module}.{alias.name}", node.lineno)
                    yield Need(source=f"from {module} import {alias.name}", refusal=refusal)
            case ast.Attribute(value=ast.Name(id=name), ctx=ast.Load()) if name in modules.keys() - own:
                if node not in optional and modules[name] in MODULES.split(", "):
                    yield Need(
                        source=f"import {modules[name]} as module\nmodule.{node.attr}",
                        unless="False" if name in imported else f"not {HELPERS}.is_module({name})",
                        refusal=_missing(f"{modules[name]}.{node.attr}", node.lineno),
                    )
            case ast.Name(id=name, ctx=ast.Load()) if name in _BUILTINS and name not in own and name not in imported:
                refusal = Refused(node.lineno, _UNUSABLE[name]) if name in _UNUSABLE else _missing(name, node.lineno)
                source = "raise NameError" if name in _UNUSABLE else name
                yield Need(source=source, unless=f"not {HELPERS}.is_builtin({name})", refusal=refusal)


def _module(name: str, line: int) -> Need:
    advice = INSTEAD.get(name.partition(".")[0], ANOTHER_WAY)
    message = f"ModuleNotFoundError: No module named '{name}'. {advice} These exist: {MODULES}."
    return Need(source=f"import {name}", refusal=Refused(line, message))


def _missing(name: str, line: int) -> Refused:
    if name == "super":
        return Refused(line, _SUPER)
    advice = "Use Exception instead." if _is_error(name) else INSTEAD.get(name.rpartition(".")[2], ANOTHER_WAY)
    return Refused(line, f"{name} does not exist in this subset of Python. {advice}")


def _is_error(name: str) -> bool:
    return name.endswith(("Error", "Exception"))


def _catches_import_errors(node: ast.AST) -> bool:
    caught = (
        [name for handler in node.handlers if handler.type for name in names(handler.type)]
        if isinstance(node, ast.Try)
        else []
    )
    return "ImportError" in caught or "ModuleNotFoundError" in caught
