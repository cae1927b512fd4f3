"""Counts the work that an expression leaves undone, as `3 + 4` does. Only the math worker imports it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import sympy
from sympy import Add, Mul, Pow

from .math_numbers import THOUSANDS_COMMA

_CALCULUS = (sympy.Sum, sympy.Product, sympy.Integral, sympy.Derivative, sympy.Limit)
_EARLIER_SIDES = re.compile(r"[^,=]*(?:=|\\approx)")
_SUBSCRIPT = re.compile(r"_(?:\{[^{}]*\}|\d+)")
_FRACTION = re.compile(
    r"(?:(?<![\^\d.])\d+\s*)?\\frac\{-?(\d+)\}\{-?(\d+)\}|(?<![\^\d.])(?:\d+ )?(\d+) ?/ ?(\d+)(?![\d.^])"
)
_NUMERAL = re.compile(r"\d*\.?\d+(?:E[-+]?\d+)?")


def steps_left(values: list[Any], whole: Any, latex: str) -> int:
    """`values` are the parts of `whole` that should be finished, and `latex` is what it was parsed from."""
    return sum(map(_steps_in_tree, values)) + _steps_taken_by_parser(whole, latex)


def _steps_taken_by_parser(whole: Any, latex: str) -> int:
    """The parser works out `\\binom{5}{2}`, `14 \\div 2` and more itself, so their numerals are not in the tree."""
    text = _SUBSCRIPT.sub("", _EARLIER_SIDES.sub("", latex))
    fractions = [[int(part) for part in parts if part] for parts in _FRACTION.findall(text)]
    divisions = sum(below > 1 and above % below == 0 for above, below in fractions)
    kept = Counter(_numerals(whole))
    readings = (_NUMERAL.findall(_FRACTION.sub(" ", reading)) for reading in (text, THOUSANDS_COMMA.sub("", text)))
    return divisions + all(Counter(map(float, numerals)) - kept for numerals in readings)


def _numerals(node: Any) -> Iterator[float]:
    if isinstance(node, sympy.Rational) and node.q != 1:
        yield from _numerals(sympy.Tuple(node.p, node.q))
    elif isinstance(node, sympy.Number):
        yield abs(float(node))
    elif isinstance(node, sympy.Symbol):  # words in \text{} become a symbol's name
        yield from map(float, _NUMERAL.findall(node.name))
    for part in _parts(node):
        yield from _numerals(part)


def _parts(node: Any) -> list[Any]:
    if isinstance(node, sympy.MatrixBase):
        return list(node.flat())
    return list(getattr(node, "_unsorted_args", getattr(node, "args", ())))


def _steps_in_tree(node: Any) -> int:
    if isinstance(node, sympy.MatrixExpr) and not isinstance(node, sympy.MatrixBase):
        return 1
    if not isinstance(node, sympy.Expr) or isinstance(node, sympy.MatrixBase):
        return sum(map(_steps_in_tree, _parts(node)))
    if node.is_Atom or _is_written_number(node):
        return 0
    if isinstance(node, _CALCULUS) or (node.is_number and _works_out(node)):
        return 1
    if isinstance(node, Add):
        terms = _flat(Add, node)
        kinds = {term.doit().as_coeff_Mul()[1] for term in terms if term != 0}
        return (len(kinds) < len(terms)) + sum(map(_steps_in_tree, terms))
    if isinstance(node, Mul):
        return _steps_in_product(_flat(Mul, node))
    return sum(map(_steps_in_tree, node.args))


def _steps_in_product(factors: list[Any]) -> int:
    above = [factor for factor in factors if factor.is_Number and abs(factor) != 1]
    below = [factor for factor in factors if _is_denominator(factor)]
    others = [factor for factor in factors if not factor.is_Number and not _is_denominator(factor)]
    merged = [factor for factor in Mul.make_args(Mul(*others)) if not factor.is_Number]
    sums = [factor for factor in others if factor.is_Add and factor.is_number]
    undone = len(above) > 1 or len(below) > 1 or len(sums) > 1 or len(merged) < len(others)
    is_reciprocal = any(factor.is_Pow and factor.exp == -1 for factor in factors)
    return (undone or (1 in factors and not is_reciprocal)) + sum(map(_steps_in_tree, others))


def _works_out(constant: Any) -> bool:
    """To a plain number, or to a function's known value, or by multiplying out a power of a sum."""
    if isinstance(constant, Pow) and constant.base.is_Add and constant.exp.is_Integer and constant.exp > 1:
        return True
    value = sympy.simplify(constant.doit())
    is_known = isinstance(constant, sympy.Function) and not value.has(sympy.Function)
    return bool(value.is_Rational or value.is_Float or is_known)


def _is_written_number(node: Any) -> bool:
    """Ways to write one number: with a sign, as a percentage, or as `3 \\times 10^5`."""
    factors = [factor for factor in _flat(Mul, node) if factor != -1]
    match sorted(factors, key=lambda factor: not factor.is_Number):
        case [sympy.Number()] | [sympy.Number(), sympy.UnevaluatedExpr(args=[sympy.Rational(p=1, q=100)])]:
            return True
        case [sympy.Number() as digits, Pow(base=10, exp=sympy.Integer())]:
            return bool(1 <= abs(digits) < 10)
    return False


def _is_denominator(factor: Any) -> bool:
    return isinstance(factor, Pow) and bool(factor.base.is_Number) and factor.exp == -1


def _flat(kind: type, node: Any) -> list[Any]:
    return [leaf for part in node.args for leaf in _flat(kind, part)] if isinstance(node, kind) else [node]
