"""The built-in calculator: arithmetic on fractions, read from a syntax tree and never executed."""

import ast
import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from pydantic import Field

from ...verifiers.base import Settings
from ...verifiers.task import Task
from .tool import Tool, ToolError

_MAX_CHARACTERS = 500
_MAX_DIGITS = 500
_TOO_LARGE = 10**_MAX_DIGITS
_SHOWN_DIGITS = 12
_SIGNS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "\n": " ", "\r": " "})

Number = Fraction | float
"""A float is an approximation."""


class _Arguments(Settings):
    expression: str = Field(
        max_length=_MAX_CHARACTERS, description="Such as (2 + 3.5) * 4^2 / sqrt(9), without units or separators."
    )


def calculate(expression: str) -> str:
    text = expression.translate(_SIGNS).strip()
    try:
        return _show(_value(ast.parse(text, mode="eval").body, text))
    except ZeroDivisionError:
        raise ToolError("division by zero") from None
    except OverflowError:
        raise ToolError(f"a number is too large, or has more than {_MAX_DIGITS} digits") from None
    except (SyntaxError, RecursionError, MemoryError):
        raise ToolError("this is not one arithmetic expression") from None
    except (ValueError, TypeError) as error:
        raise ToolError(str(error)) from None


def _value(node: ast.expr, text: str) -> Number:
    match node:
        case ast.Constant(value=int(whole)) if not isinstance(whole, bool):
            result = whole
        case ast.Constant(value=float()):
            result = _decimal(ast.get_source_segment(text, node) or "")
        case ast.Name(id=name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(operand, text))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(left, text), _value(right, text))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            result = _FUNCTIONS[name](*(_value(argument, text) for argument in arguments))
        case _:
            raise ValueError(f"use only numbers, + - * / // % ^, brackets and {', '.join([*_CONSTANTS, *_FUNCTIONS])}")
    return _bounded(result)


def _bounded(result: int | Number) -> Number:
    if isinstance(result, float):
        if not math.isfinite(result):
            raise OverflowError
        return result
    if max(abs(result.numerator), result.denominator) >= _TOO_LARGE:
        raise OverflowError
    return Fraction(result)


def _decimal(literal: str) -> Fraction:
    if abs(int(literal.lower().partition("e")[2] or 0)) > 2 * _MAX_DIGITS:
        raise OverflowError
    return Fraction(literal)


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        size = max(abs(base.numerator), base.denominator)
        if exponent.denominator == 1 and abs(exponent) * math.log10(size) < _MAX_DIGITS:
            return base**exponent.numerator
        if exponent.denominator == 2 and isinstance(root := _sqrt(base), Fraction):
            return _power(root, exponent * 2)
    result = math.pow(base, exponent)
    if base and not result:
        raise OverflowError
    return result


def _sqrt(number: Number) -> Number:
    if isinstance(number, Fraction) and number >= 0:
        root = Fraction(math.isqrt(number.numerator), math.isqrt(number.denominator))
        if root * root == number:
            return root
    return math.sqrt(number)


def _whole(number: Number, limit: float = math.inf) -> int:
    if number != int(number):
        raise ValueError("a whole number is needed")
    if abs(number) > limit:
        raise OverflowError
    return int(number)


def _round(number: Number, places: Number = Fraction(0)) -> Fraction:
    """Halves go away from zero, as they do at school."""
    scale = Fraction(10) ** _whole(places, _MAX_DIGITS)
    return math.floor(abs(Fraction(number)) * scale + Fraction(1, 2)) / scale * (-1 if number < 0 else 1)


def _comb(items: Number, chosen: Number) -> int:
    _whole(max(0.0, min(chosen, items - chosen)), _MAX_DIGITS)
    return math.comb(_whole(items, 1e18), _whole(chosen))


def _show(number: Number) -> str:
    if isinstance(number, float):
        return f"about {number:.{_SHOWN_DIGITS}g}"
    top, bottom = Decimal(number.numerator), Decimal(number.denominator)
    if Fraction(exact := Context(_MAX_DIGITS).divide(top, bottom)) == number:
        return f"{exact:f}"
    return f"about {Context(_SHOWN_DIGITS).divide(top, bottom):g} (exactly {number})"


_CONSTANTS = {"pi": math.pi, "e": math.e}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": _sqrt,
    "abs": abs,
    "round": _round,
    "min": min,
    "max": max,
    "gcd": lambda first, second: math.gcd(_whole(first), _whole(second)),
    "lcm": lambda first, second: math.lcm(_whole(first), _whole(second)),
    "factorial": lambda number: math.factorial(_whole(number, _MAX_DIGITS)),
    "comb": _comb,
    **{name: getattr(math, name) for name in ("floor", "ceil", "exp", "log", "log10", "sin", "cos", "tan")},
}


async def _run(task: Task, arguments: _Arguments) -> str:
    return calculate(arguments.expression)


CALCULATOR = Tool("calculator", "Work out an arithmetic expression exactly.", _Arguments, _run)
