"""The process in which math-verify runs, since symbolic evaluation can go on for ever."""

import functools
import logging
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

from .math_equations import as_compared, equation_fault, items, sides
from .math_numbers import UNEQUAL, UNFINISHED
from .math_unfinished import steps_left
from .worker_loop import serve

_BOXED = [LatexExtractionConfig(boxed_match_priority=0)]


def fault(reference: str, answer: str | None, is_asked: bool = False) -> str | None:
    """What is wrong with the answer or, with no answer, with the reference."""
    gold, given = _parsed(reference), _parsed(answer or "")
    if not gold or isinstance(gold[0], str):
        return "is not a number or a LaTeX expression"
    if answer is None:
        return None
    if not given or isinstance(given[0], str):
        return UNEQUAL
    if gold[-1] == given[-1]:  # the same text, once tidied
        return None
    try:
        if not verify(gold[0], as_compared(gold[0], given[0]), timeout_seconds=0):
            return UNEQUAL
        if found := equation_fault(gold[0], reference, given[0], is_asked):
            return found
        return UNFINISHED if _steps_left(given) > _steps_left(gold) else None
    except Exception:  # sympy raises every kind of error on odd input
        return "cannot be evaluated"


def _steps_left(parsed: list[Any]) -> int:
    return steps_left([sides(item)[-1] for item in items(parsed[0])], parsed[0], str(parsed[-1]))


@functools.lru_cache(maxsize=4096)
def _parsed(latex: str) -> list[Any]:
    """The expression, where it can be read, and then its tidied text."""
    return parse(f"\\boxed{{{latex}}}", _BOXED, extraction_mode="first_match", parsing_timeout=0)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # math-verify warns that its own timeouts are off
    fault(r"\frac{x}{2}", "0.5 x")  # builds the parser before any answer's clock runs
    serve(fault)
