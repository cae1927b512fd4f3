"""Answers that a verifier should pass, and answers that it should not."""

import ast
import builtins
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from .config import VerifierConfig
from .task import Task
from .verifier import Verifier

NON_ANSWER = "Sorry, no idea."
# A bare reference is no answer to graders that look for one of these.
_USUAL_FORMS = ("\\boxed{%s}", "#### %s", "<think>\nLet me see.\n</think>\n<answer>%s</answer>")
_GUESSABLE = {"True", "False", "None", "0", "1", "-1", "[]", "''"}


async def right_answers(task: Task, verifier: Verifier | None) -> AsyncIterator[str]:
    """The task's reference in each form that its grader may want. At least one should pass."""
    model_answer = getattr(verifier, "model_answer", None)
    try:
        answer = await model_answer(task) if model_answer else None
    except Exception:  # Such as a database that is down, which says nothing about the task.
        return
    if answer:
        yield answer
    if task.reference:
        yield task.reference
        for form in () if model_answer else _USUAL_FORMS:
            yield form % task.reference


def empty_answers(task: Task, config: VerifierConfig | None) -> list[str]:
    """A blank, and constants: answers that can be given without reading the task."""
    answers = ["", NON_ANSWER]
    if config and config.kind == "python":
        with suppress(SyntaxError, ValueError, RecursionError):
            answers += _constant_programs(task)
    return answers


def _constant_programs(task: Task) -> list[str]:
    """Only the value that the first test expects can pass them all. A lone test is faulted only if that is a guess."""
    tests = task.columns.get("tests") or ""
    nodes = list(ast.walk(ast.parse(tests if isinstance(tests, str) else "\n".join(map(str, tests)))))
    value, *others = [_expected(node.test) for node in nodes if isinstance(node, ast.Assert)] or [None]
    if value not in _GUESSABLE and set(others) != {value}:
        return []
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    names = called.difference(dir(builtins)).union(re.findall(r"^def (\w+)", task.reference, re.MULTILINE))
    names.update(filter(None, [task.columns.get("entry_point")]))
    return ["\n".join(f"def {name}(*_, **__): return {value}" for name in sorted(names))]


def _expected(test: ast.expr) -> str:
    return ast.unparse(test.comparators[0]) if isinstance(test, ast.Compare) else str(not isinstance(test, ast.UnaryOp))
