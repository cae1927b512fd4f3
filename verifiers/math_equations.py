"""What an answer's equations claim besides their last side. Only the math worker imports it."""

import re
from typing import Any

import sympy
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

_PRODUCT_OF_VARIABLES = re.compile(r"\s*[a-z]{2}\s*=")


def items(node: Any) -> list[Any]:
    """The members of a list such as `x = 1, y = 2`, or the node alone."""
    return list(node.args) if isinstance(node, sympy.FiniteSet | sympy.Tuple) else [node]


def sides(node: Any) -> list[Any]:
    """Those of `a = b = c`, with a lone name first. What is no equation is its own only side."""
    links: Any = getattr(node, "_unsorted_args", node.args) if isinstance(node, sympy.And) else [node]
    if not all(isinstance(link, sympy.Eq) for link in links):
        return [node]
    found = [links[0].lhs, *(link.rhs for link in links)]
    return found[::-1] if _is_constant(found[0]) and found[-1].is_Symbol else found


def as_compared(gold: Any, answer: Any) -> Any:
    """`7 = x` as `x = 7` and, against a point, `y = 2, x = 1` as `(1, 2)`."""
    equations = [sides(item) for item in items(answer)]
    names = {str(equation[0]) for equation in equations if len(equation) > 1 and equation[0].is_Symbol}
    if len(names) != len(equations):
        return answer
    if len(equations) == 1:
        return sympy.Eq(equations[0][0], equations[0][-1], evaluate=False)
    if isinstance(gold, sympy.Tuple | sympy.Interval):
        return sympy.Tuple(*(equation[-1] for equation in sorted(equations, key=lambda equation: str(equation[0]))))
    return answer


def equation_fault(gold: Any, gold_latex: str, answer: Any, is_asked: bool) -> str | None:
    """Why an answer whose last side is right is wrong all the same."""
    gold_sides = sides(gold)
    is_value = len(gold_sides) == 1 or (_is_name(gold_sides[0]) and not _PRODUCT_OF_VARIABLES.match(gold_latex))
    if not is_value and len(sides(answer)) == 1:
        return "is only one side of an equation"
    if all(map(_is_solved, items(gold))) and any(_is_unsolved(item) for item in items(answer)):
        return "is not solved for its variable"
    wants_value = all(len(sides(item)) == 1 for item in items(gold))
    for item in items(answer):
        *earlier, last = sides(item)
        if _is_constant(last) and any(_is_constant(side) and not _agree(side, last) for side in earlier):
            return "is a false equation"
        if wants_value and earlier and not (_is_constant(earlier[0]) or _is_label(earlier[0]) or is_asked):
            return "is an equation still to be solved, or gives the value of something else"
    return None


def _is_constant(node: Any) -> bool:
    return isinstance(node, sympy.Expr) and bool(node.is_number) and not node.has(AppliedUndef)


def _is_name(node: Any) -> bool:
    """`x`, `f(3)`, `(x, y)`, or `AB`, which is parsed as a product."""
    if isinstance(node, sympy.Mul | sympy.Tuple):
        return all(map(_is_name, node.args))
    return isinstance(node, sympy.Symbol | AppliedUndef) or node == sympy.E


def _is_label(node: Any) -> bool:
    """A name, a sum of names as in "find the sum of a and b", or anything with words or units in it."""
    has_words = any(len(symbol.name) > 2 and symbol.name.isalpha() for symbol in node.free_symbols)
    return has_words or all(map(_is_name, node.args if isinstance(node, sympy.Add) else [node]))


def _is_solved(node: Any) -> bool:
    """`x = 5` or `x < 3`."""
    both = (node.lhs, node.rhs) if isinstance(node, Relational) else ()
    return any(side.is_Symbol for side in both) and any(map(_is_constant, both))


def _is_unsolved(node: Any) -> bool:
    return isinstance(node, Relational) and bool(node.free_symbols) and not _is_solved(node)


def _agree(exact: Any, stated: Any) -> bool:
    """A decimal may be a rounding, as in `2/3 = 0.67`, and a percentage is written with or without its sign."""
    decimals = len(f"{float(stated):.12f}".rstrip("0").partition(".")[2]) if stated.is_Float else 9
    gaps = [abs(sympy.N(exact.doit() * scale - stated.doit())) for scale in (1, 100)[: 1 + _is_percentage(exact)]]
    return any(gap.is_comparable and gap <= 0.5001 * 10**-decimals for gap in gaps)


def _is_percentage(node: Any) -> bool:
    return node.has(sympy.UnevaluatedExpr(sympy.Rational(1, 100)))
