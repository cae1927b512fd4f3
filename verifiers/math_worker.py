"""The process in which math-verify runs, since symbolic evaluation can go on for ever."""

import functools
import logging
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

from .worker_loop import serve

_BOXED = [LatexExtractionConfig(boxed_match_priority=0)]


def equivalent(reference: str, answer: str | None) -> bool:
    """Whether the two are mathematically equal or, with no answer, whether the reference can be read."""
    gold = _parsed(reference)
    if answer is None:
        return any(not isinstance(reading, str) for reading in gold)
    return verify(gold, _parsed(answer), timeout_seconds=0)


@functools.lru_cache(maxsize=4096)
def _parsed(latex: str) -> list[Any]:
    return parse(f"\\boxed{{{latex}}}", _BOXED, extraction_mode="first_match", parsing_timeout=0)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # math-verify warns that its own timeouts are off
    equivalent(r"\frac{x}{2}", "0.5 x")  # builds the parser before any answer's clock runs
    serve(equivalent)
