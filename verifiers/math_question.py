"""Whether an answer only repeats a formula of the question."""

import re

_BREAK = re.compile(
    r"\$|\\[()\[\]]|[?:;\n]|[.,](?!\S)|(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|log)[A-Za-z]{3,}|\b(?:is|of|to|as|if|in)\b"
)
_TOKEN = re.compile(r"\d*\.?\d+|\\[A-Za-z]+|[^\s{}()\\*,.]")
_LAYOUT = {r"\left", r"\right", r"\cdot", r"\times", r"\displaystyle", r"\quad"}
_SYNONYMS = dict.fromkeys([r"\frac", r"\dfrac", r"\tfrac", r"\div"], "/")
_NUMERAL = re.compile(r"\d*\.?\d+")


def restates(question: str, gold: str, answer: str) -> bool:
    """As `\\sqrt{52}` does for "Simplify $\\sqrt{52}$", in any order of its terms. The reference itself never does."""
    given = _tokens(answer.rpartition("=")[2])
    if given == _tokens(gold.rpartition("=")[2]):
        return False
    return any(given == _tokens(formula.strip("= ").rpartition("=")[2]) for formula in _BREAK.split(question))


def has_other_numbers(question: str, answer: str) -> bool:
    return len(_NUMERAL.findall(question)) > len(_NUMERAL.findall(answer))


def asks_for(question: str, answer: str) -> bool:
    """Whether the left side of the answer's equation stands alone in the question, as in "find $x^2 + y^2$"."""
    left = _tokens(answer.partition("=")[0])
    return any(left == _tokens(formula.strip("= ")) for formula in _BREAK.split(question))


def _tokens(formula: str) -> list[str]:
    return sorted(_SYNONYMS.get(token, token) for token in _TOKEN.findall(formula) if token not in _LAYOUT)
