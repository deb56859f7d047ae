"""Django templates whose size and time are limited, because an admin user's few characters can ask for gigabytes.

Everything is measured as it is made. What can grow a thousandfold in one step is measured before it is made.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from django.template import Context, Node, NodeList, Template, Variable
from django.template.base import FilterExpression, Lexer, Parser, TextNode, Token, TokenType
from django.template.defaulttags import ForNode, LoremNode

MAX_CHARACTERS = 2_000_000
MAX_TAG_CHARACTERS = 10_000
MAX_SECONDS = 0.75
# Values that are never printed can still be held, by `with`, so their total is limited too.
_MAX_MADE_CHARACTERS = 25 * MAX_CHARACTERS
_MAX_SCANNED_CHARACTERS = 20_000_000
# On a shorter value than this, even the slowest filter is quick.
_LONG_VALUE = 20_000
_COPYING_METHODS = {*dir(str), *dir(bytes), "copy"}
_FORMAT_WIDTHS = re.compile(r"[%)][-#0 +]*(\d*)\.?(\d*)")


class OverLimit(BaseException):
    """Not an Exception, because `{% if %}` and some filters swallow those."""


class _Meter:
    def __init__(self) -> None:
        self.output = self.made = 0
        self._earliest_end, self._end = time.monotonic() + MAX_SECONDS, time.thread_time() + MAX_SECONDS

    def check_time(self, *_: Any) -> None:
        # Count processor time, so that a busy machine refuses nothing more. That clock is slow, so read it last.
        if time.monotonic() > self._earliest_end and time.thread_time() > self._end:
            raise OverLimit(f"take more than {MAX_SECONDS} seconds to render")

    def count(self, value: Any) -> None:
        size = _size(value)
        _check_size(size)
        self.made += size
        if self.made > _MAX_MADE_CHARACTERS:
            raise OverLimit(f"make more than {_MAX_MADE_CHARACTERS:,} characters of values while they render")


_meter: ContextVar[_Meter] = ContextVar("template_meter")


@contextmanager
def limits() -> Iterator[None]:
    """Let this block parse and render a BoundedTemplate, which raises OverLimit."""
    token = _meter.set(_Meter())
    try:
        yield
    finally:
        _meter.reset(token)


class BoundedTemplate(Template):
    def compile_nodelist(self) -> NodeList:
        _check_size(len(self.source))
        _check_unclosed_tags(self.source)
        with _interruptible(self.source):
            tokens = Lexer(self.source).tokenize()
        parser = _Parser(tokens, self.engine.template_libraries, self.engine.template_builtins, self.origin)
        nodelist = parser.parse()
        self.extra_data = parser.extra_data
        return nodelist


class _Parser(Parser):
    def next_token(self) -> Token:
        _meter.get().check_time()
        token = super().next_token()
        if token.token_type in (TokenType.VAR, TokenType.BLOCK) and len(token.contents) > MAX_TAG_CHARACTERS:
            raise OverLimit(f"hold a tag of more than {MAX_TAG_CHARACTERS:,} characters")
        return token

    def extend_nodelist(self, nodelist: NodeList, node: Node, token: Token) -> None:
        super().extend_nodelist(nodelist, node, token)
        if isinstance(node, ForNode) and not node.nodelist_loop:  # Give an empty loop something that checks the time.
            self.extend_nodelist(node.nodelist_loop, TextNode(""), token)  # type: ignore[arg-type]
        node.render_annotated = partial(_render_node, node)  # type: ignore[method-assign]

    def compile_filter(self, token: str) -> FilterExpression:
        return _Expression(token, self)

    def find_filter(self, filter_name: str) -> Callable[..., Any]:
        function = super().find_filter(filter_name)

        @wraps(function)
        def bounded(value: Any, *arguments: Any, **options: Any) -> Any:
            with suppress(ValueError, TypeError):  # The filter has its own answer to a wrong argument.
                _check_size(_predicted_size(filter_name, value, *arguments))
            with _interruptible(value, *arguments):
                result = function(value, *arguments, **options)
            if result is not value:
                _meter.get().count(result)
            return result

        return bounded


class _Expression(FilterExpression):
    def __init__(self, token: str, parser: Parser) -> None:
        super().__init__(token, parser)
        self.var = _bounded_variable(self.var)
        self.filters = [
            (function, [(is_variable, _bounded_variable(argument)) for is_variable, argument in arguments])
            for function, arguments in self.filters
        ]
        # These two tags join any number of values in one step.
        self.is_joined = any(command in ("url", "querystring") for command, _ in parser.command_stack[-1:])

    def resolve(self, context: Any, ignore_failures: bool = False) -> Any:
        meter = _meter.get()
        meter.check_time()
        value = super().resolve(context, ignore_failures)
        if self.is_joined:
            meter.output += _size(value)
            _check_size(meter.output)
        return value


def _bounded_variable(variable: Any) -> Any:
    copies = isinstance(variable, Variable) and _COPYING_METHODS.intersection((variable.lookups or ())[1:])
    return _StepwiseVariable(variable.var) if copies else variable


class _StepwiseVariable(Variable):
    """Measures the result of each method in a lookup. For example, `text.encode.hex` doubles the text."""

    def _resolve_lookup(self, context: Context) -> Any:
        first, *names = self.lookups or ()
        value = Variable(first).resolve(context)
        for name in names:
            calls_method = isinstance(value, str | bytes) or name == "copy"
            with context.push(value=value):
                value = Variable(f"value.{name}").resolve(context)
            if calls_method:
                _meter.get().count(value)
        return value


def _render_node(node: Node, context: Context) -> str:
    meter = _meter.get()
    meter.check_time()
    if isinstance(node, LoremNode):
        with suppress(ValueError, TypeError):
            _check_size(int(node.count.resolve(context)) * (10 if node.method == "w" else 1000))
    before = meter.output
    text = node.render(context)
    # The text includes that of the node's children, so it replaces what they counted.
    meter.output = before + len(text)
    _check_size(meter.output)
    return text


def _predicted_size(filter_name: str, value: Any, argument: Any = "") -> int:
    match filter_name:
        case "ljust" | "rjust" | "center":
            return int(argument)
        case "floatformat":
            return abs(int(argument.rstrip("gu") if isinstance(argument, str) else argument))
        case "join":
            return (len(value) - 1) * len(argument)
        case "stringformat":
            widths = sum(max(int(a or 0), int(b or 0)) for a, b in _FORMAT_WIDTHS.findall(f"%{argument}"))
            # With a dict, the format can print the same value many times.
            return widths + str(argument).count("%(") * _size(value)
    return 0


def _size(value: Any) -> int:
    """Return about how long the value is when printed. Counting stops once it is over the limit."""
    size, waiting = 0, [value]
    while waiting and size <= MAX_CHARACTERS:
        item = waiting.pop()
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, int):
            size += item.bit_length() // 3
        elif isinstance(item, list | tuple | dict):
            size += 4 * len(item)
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
    return size


def _check_size(size: int) -> None:
    if size > MAX_CHARACTERS:
        raise OverLimit(f"come to more than {MAX_CHARACTERS:,} characters")


def _check_unclosed_tags(source: str) -> None:
    """Django's lexer scans to the end of the line for each tag that is never closed, and cannot be interrupted."""
    scanned = 0
    for line in re.findall(".{20,}", source):
        for opening, closing in (("{{", "}}"), ("{%", "%}"), ("{#", "#}")):
            rest = line.rpartition(closing)[2]
            scanned += rest.count(opening) * len(rest)
    if scanned > _MAX_SCANNED_CHARACTERS:
        raise OverLimit("hold too many tags that are never closed")


@contextmanager
def _interruptible(*values: Any) -> Iterator[None]:
    """Check the time inside Django's own code, if a value is large. One `urlize` can take many seconds."""
    short = all(len(value) < _LONG_VALUE for value in values if isinstance(value, str | list))
    if short or sys.getprofile() is not None:
        yield
        return
    sys.setprofile(_meter.get().check_time)
    try:
        yield
    finally:
        sys.setprofile(None)
