"""Whether an answer only repeats a formula of the question."""

import re
from collections import Counter

_BREAK = re.compile(
    r"\$|\\[()\[\]]|[?:;\n]|[.,](?!\S)|(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|log)[A-Za-z]{3,}|\b(?:is|of|to|as|if|in)\b"
)
_TOKEN = re.compile(r"\d*\.?\d+|\\[A-Za-z]+|[^\s{}()\\*,.]")
_LAYOUT = {r"\left", r"\right", r"\cdot", r"\times", r"\displaystyle", r"\quad"}
_SYNONYMS = dict.fromkeys([r"\frac", r"\dfrac", r"\tfrac", r"\div"], "/")
_ZERO_DECIMALS = re.compile(r"(?<=\d)\.0+(?!\d)")
_NUMERAL = re.compile(r"\d*\.?\d+")


def repeated_formulas(question: str, gold: str, answer: str) -> list[str]:
    """The question's formulas whose signs are all in the answer. None count if it has just the reference's signs."""
    given, expected = (_tokens(text.rpartition("=")[2]) for text in (answer, gold))
    if given == expected:
        return []
    formulas = dict.fromkeys(formula.strip("= ").rpartition("=")[2].strip() for formula in _BREAK.split(question))
    return [formula for formula in formulas if (signs := _tokens(formula)) and expected != signs <= given]


def has_other_numbers(question: str, answer: str) -> bool:
    return len(_NUMERAL.findall(question)) > len(_NUMERAL.findall(answer))


def asks_for(question: str, answer: str) -> bool:
    """Whether the left side of the answer's equation stands alone in the question, as in "find $x^2 + y^2$"."""
    left = _tokens(answer.partition("=")[0])
    return any(left == _tokens(formula.strip("= ")) for formula in _BREAK.split(question))


def _tokens(formula: str) -> Counter[str]:
    tokens: list[str] = _TOKEN.findall(_ZERO_DECIMALS.sub("", formula))
    return Counter(_SYNONYMS.get(token, token) for token in tokens if token not in _LAYOUT)
