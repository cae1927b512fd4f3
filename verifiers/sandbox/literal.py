"""Tests of the commonest form, `assert f(literal, …) == literal`, which need no process of their own.

The answer is sent the arguments alone, and writes what it returns as literals. They are compared here.
"""

import ast
from dataclasses import dataclass
from typing import Any

from .inside.reasons import failed_check, raised, undefined
from .results import Outcome, Run
from .syntax import parse

_MAX_LITERAL_LENGTH = 5000
_NOT_A_LITERAL = (ValueError, TypeError, RecursionError, MemoryError, OverflowError)


@dataclass(frozen=True)
class LiteralTest:
    function: str
    arguments: tuple[Any, ...]
    expected: Any


def literal_test(tree: ast.Module) -> LiteralTest | None:
    match tree.body:
        case [ast.Assert(ast.Compare(ast.Call(ast.Name(name), arguments, []), [ast.Eq()], [expected]))]:
            try:
                return LiteralTest(name, tuple(map(ast.literal_eval, arguments)), ast.literal_eval(expected))
            except _NOT_A_LITERAL:
                return None
    return None


def judge_literals(tests: list[LiteralTest], sources: list[str], run: Run, report: str) -> Outcome | None:
    """None where a result is no short literal, and the tests must be run in full.

    The report is the answer's to forge, but that gains it no more than returning the same values would.
    """
    loading, *lines = [*report.split("\n")[:-1], *[""] * (len(tests) + 1)]
    if loading != "loaded":
        return _failure("loading the answer", run, loading[:300])
    for number, (test, source, line) in enumerate(zip(tests, sources, lines, strict=False), 1):
        word, _, text = line.partition(" ")
        if word == "odd" or len(text) > _MAX_LITERAL_LENGTH:
            return None
        if word != "returned":
            details = {"undefined": undefined(test.function), "raised": raised(source, text[:300])}
            return _failure(f"test {number}", run, details.get(word, ""))
        try:
            if text != ascii(test.expected) and (result := _value(text)) != test.expected:
                return Outcome(False, f"test {number}: {failed_check(source, (test.arguments, result))}")
        except _NOT_A_LITERAL:
            return None
    return _failure("the answer", run, "") if run.stopped else Outcome(True, "all the tests passed")


def _value(text: str) -> Any:
    if not (tree := parse(text)) or len(tree.body) != 1 or not isinstance(tree.body[0], ast.Expr):
        raise ValueError(text)
    return ast.literal_eval(tree.body[0].value)


def _failure(step: str, run: Run, detail: str) -> Outcome:
    if run.stopped and not detail:
        return Outcome(False, f"{step} {run.ending}")
    return Outcome(False, f"{step}: {detail or 'its process ended'}")
