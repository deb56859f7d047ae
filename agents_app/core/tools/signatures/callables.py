"""Finds the function behind a partial, a method, a decorator or a callable object, and its open parameters."""

import inspect
import re
import sys
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any

from ...errors import ConfigurationError, suggest

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_SIGNATURE_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    # Otherwise reading a signature fails on a name that only the type checker knows.
    _SIGNATURE_OPTIONS["annotation_format"] = Format.FORWARDREF


@dataclass(frozen=True, kw_only=True)
class Described:
    function: Any
    """The innermost function, in whose scope the type hints were written."""
    name: str
    doc: str
    module: str
    parameters: tuple[Parameter, ...]
    """Those that a caller still has to fill."""
    returns: Any
    has_signature: bool
    owner: type | None = None
    """The class that a bound method came from."""

    @property
    def class_name(self) -> str:
        """The qualified name of the class whose body defined the function, or ""."""
        scope: str = getattr(self.function, "__qualname__", "").rpartition(".")[0]
        return "" if scope.endswith("<locals>") else scope


def describe(target: Any) -> Described:
    if isinstance(target, partial):
        return _named_after(target, _with_bound(describe(target.func), len(target.args), set(target.keywords)))
    if inspect.ismethod(target):
        owner = target.__self__ if isinstance(target.__self__, type) else type(target.__self__)
        return replace(_with_bound(describe(target.__func__), 1, set()), owner=owner)
    if not isinstance(target, type) and hasattr(target, "__wrapped__"):
        return _decorated(target)
    if not isinstance(target, type) and inspect.ismethod(method := target.__call__):
        inner, kind = describe(method), type(target)
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()
        doc = inspect.cleandoc(method.__doc__ or kind.__doc__ or "")
        return _named_after(target, replace(inner, name=name, doc=doc, module=kind.__module__))
    return _as_written(target)


def _as_written(target: Any) -> Described:
    try:
        signature = inspect.signature(target, **_SIGNATURE_OPTIONS)
    except ValueError:
        signature = None
    return Described(
        function=target,
        name=getattr(target, "__name__", ""),
        doc=inspect.getdoc(target) or "",
        module=getattr(target, "__module__", None) or "builtins",
        parameters=tuple(signature.parameters.values()) if signature else (),
        returns=signature.return_annotation if signature else Any,
        has_signature=signature is not None,
    )


def _decorated(target: Any) -> Described:
    inner = describe(target.__wrapped__)
    used_up = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if type(target).__module__ == "functools" and any(test(target.__wrapped__) for test in used_up):
        raise ConfigurationError(
            f'"{inner.name}" is cached, but a coroutine or a generator can be used only once. Cache the data instead.'
        )
    if getattr(target, "__signature__", None):  # The decorator says that it changed the parameters.
        inner = replace(inner, parameters=_as_written(target).parameters)
    return _named_after(target, inner)


def _named_after(wrapper: Any, inner: Described) -> Described:
    """Prefer a name and a docstring that were set on the wrapper itself."""
    if not hasattr(wrapper, "__name__"):
        return inner
    doc = wrapper.__doc__ if wrapper.__doc__ not in (type(wrapper).__doc__, partial.__doc__) else None
    return replace(inner, name=wrapper.__name__, doc=inspect.cleandoc(doc) if doc else inner.doc)


def _with_bound(inner: Described, count: int, keywords: set[str]) -> Described:
    """Leave out the first `count` parameters and the named ones, so that a model can neither see nor set them."""
    taken = [each.name for each in inner.parameters if each.kind in _POSITIONAL][:count]
    left = [each for each in inner.parameters if each.name not in taken]
    names = [each.name for each in left]
    unknown = keywords.difference(names)
    if unknown and all(each.kind != each.VAR_KEYWORD for each in left):
        name = min(unknown)
        raise ConfigurationError(f'"{inner.name}" has no open parameter "{name}" to bind. {suggest(name, names)}')
    # A partial's extra keywords are what `**options` was for.
    left = [each for each in left if each.name not in keywords and not (unknown and each.kind == each.VAR_KEYWORD)]
    return replace(inner, parameters=tuple(left))
