"""Arithmetic without eval."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from ..errors import ToolError
from .function import tool

_LONGEST = 1000
_MOST_BITS = 10_000
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_MATH = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "floor", "ceil")


def _power(base: Any, exponent: Any) -> Any:
    # Check the size first, because computing 9**9**9 would block the whole process.
    if isinstance(base, int) and isinstance(exponent, int) and exponent * (base.bit_length() - 1) > _MOST_BITS:
        raise OverflowError("the result is too large")
    return base**exponent


def _round(number: Any, digits: int | None = None) -> Any:
    return round(number, digits and max(digits, -_MOST_BITS))


_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(math, name) for name in _MATH}
_FUNCTIONS |= {"abs": abs, "min": min, "max": max, "round": _round}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


@tool(read_only=True)
def calculate(expression: str) -> float:
    """Work out an arithmetic expression: + - * / // % **, pi, e, and functions such as sqrt, log, sin and round.

    Args:
        expression: For example (2 + 3) ** 2 / sqrt(7)
    """
    if len(expression) > _LONGEST:
        raise ToolError(f"An expression may have at most {_LONGEST} characters.")
    try:
        return _checked(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        raise ToolError(f"It cannot be worked out: {error}.") from None


def _checked(node: ast.expr) -> float:
    value = _value(node)
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    if value.bit_length() > _MOST_BITS if isinstance(value, int) else not math.isfinite(value):
        raise OverflowError("the result is too large")
    return value  # type: ignore[no-any-return]


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_checked(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_checked(left), _checked(right))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_checked, arguments))
    raise ValueError(f"{ast.unparse(node)} is not arithmetic. The functions are {', '.join(_FUNCTIONS)}")
