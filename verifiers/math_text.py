"""Finds the final answer in a worked solution."""

import itertools
import re

from .math_numbers import SCALE_WORD
from .text import tagged

CALCULATOR_MARK = re.compile(r"<<[^<>\n]*>>")
"""GSM8K's `<<2*9=18>>`."""

_BOX = re.compile(r"\\(?:boxed|fbox)\b\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED_CONTENT = re.compile(r"[^\s$]*")
# "#### Step 2" is a Markdown heading, so hashes count only before something that is not a word.
_HASHES = re.compile(r"####(?![ *#]{0,9}[A-Za-z]{2}|[ *]{0,9}\d+\. +[*A-Za-z])")
_PHRASE = re.compile(r"(?i:\banswer(?: is\b:?|\**:))|^A:", re.MULTILINE)
_SENTENCE_END = re.compile(r"\n|\.\s")
_REASON = re.compile(r"\b(?:because|since)\b")
_MINUS = re.compile(r"(?<![\w)-])(?:–|(?i:negative) )(?=\$?\.?\d)")
_LATEX_WORDS = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end)\{[^{}]*\}|\\[A-Za-z]+")
_WORD = re.compile(r"\b(?!sqrt|sin\b|cos\b|tan\b|log\b|exp\b)(?:[A-Za-z]{3,}|or|is|to)\b")
# A formula's dollar signs hug it, and no digit follows the closing one. That tells it from prices.
_VALUE = re.compile(
    r"\$\$(?P<display>[^$]+)\$\$"
    r"|(?<!\\)\$(?P<inline>(?=\S)(?:[^$\n\\]|\\.){1,500}(?<=\S))\$(?!\d)"
    r"|\\[(\[](?P<bracketed>(?:[^\\]|\\[^()\[\]]){1,500})\\[)\]]"
    r"|(?P<bare>-?\d{0,20}\\(?:[dt]?frac|sqrt|pi)[^\s$]{0,200}(?<![.,;*]))"
    r"|(?P<number>(?:(?<![\w)])[-−])?(?:\\?\$)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))"
    rf"(?:\.\d+)?(?:[eE][-+]?\d+|[/^]\d+| \d+/\d+)?(?:%| {SCALE_WORD})?"
    r"(?:(?: ?[+*×÷] ?| [-/] )\$?\d+(?:[.,]\d+)*+)*+)"  # an operand, as in "3 + 4", is no value of its own
)
_HEDGE = r"\b(?:or|maybe|perhaps|possibly|(?:might|may|could) (?:also )?be)\b"
_ALTERNATIVES = re.compile(rf"\s*(?:[,;]|(?:, ?)?and)\s*|[^.\n]{{0,20}}{_HEDGE}[^.\n]{{0,20}}")
_DENIAL = re.compile(r"(?:\bnot|n't) \Z")


def final_answers(text: str) -> list[str]:
    """The values given as final, without repeats. More than one is a list of values, or a hedge."""
    answers = [answer.strip() for part in tagged(text) or [text] for answer in _stated(part)]
    return list(dict.fromkeys(filter(None, answers)))


def _stated(text: str) -> list[str]:
    if _BOX.search(text):
        return _boxed(text)
    text = _MINUS.sub("-", CALCULATOR_MARK.sub("", text))
    return _after_last(_HASHES, text) or _after_last(_PHRASE, text) or _unmarked(text)


def _boxed(text: str) -> list[str]:
    contents, position = [], 0
    while box := _BOX.search(text, position):
        if text.startswith("{", box.end()):
            position = _closing_brace(text, box.end())
            if position is None:
                return []
            contents.append(text[box.end() + 1 : position])
        else:
            content = _UNBRACED_CONTENT.match(text, box.end())
            assert content
            contents.append(content[0])
            position = content.end()
    return contents


def _closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for brace in _BRACE.finditer(text, opening):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return brace.start()
    return None


def _after_last(marker: re.Pattern[str], text: str) -> list[str]:
    marks = list(marker.finditer(text))
    if not marks:
        return []
    rest = text[marks[-1].end() :].lstrip(" \t\r\n*:")
    statement = _trimmed(_SENTENCE_END.split(rest, maxsplit=1)[0])
    if not (opening := _VALUE.match(rest)) and not statement:
        return []
    if _is_formula(statement) and not (opening and opening.lastgroup in ("display", "bracketed")):
        return [statement]
    # "18 dollars for 9 eggs" leads with its answer. "9 eggs * 2 = 18" and "that 9 eggs cost 18" end with it.
    if opening and "=" not in _REASON.split(statement[opening.end() :], maxsplit=1)[0]:
        return _listed(rest, list(_VALUE.finditer(rest)))[0]
    if _VALUE.search(statement):
        return _last_listed(statement) or [statement]
    return _last_listed(rest) or [statement]


def _unmarked(text: str) -> list[str]:
    whole = _trimmed(text)
    return [whole] if "\n" not in whole and _is_formula(whole) else _last_listed(text)


def _last_listed(text: str) -> list[str]:
    values = list(_VALUE.finditer(text))
    if not values or _DENIAL.search(text[: values[-1].start()]):
        return []
    return _listed(text, values)[-1]


def _listed(text: str, values: list[re.Match[str]]) -> list[list[str]]:
    """The values, with those that the text offers side by side ("6 or 7", "2, 5") kept together."""
    lists = [[_content(values[0])]]
    for previous, value in itertools.pairwise(values):
        if not _ALTERNATIVES.fullmatch(text, previous.end(), value.start()):
            lists.append([])
        lists[-1].append(_content(value))
    return lists


def _content(value: re.Match[str]) -> str:
    return value[value.lastgroup or 0]


def _is_formula(text: str) -> bool:
    """Bare mathematics: no prose, and no delimiters that would have to come off first."""
    delimited = any(value.lastgroup not in ("number", "bare") for value in _VALUE.finditer(text))
    return not delimited and not _WORD.search(_LATEX_WORDS.sub(" ", text))


def _trimmed(text: str) -> str:
    return text.lstrip(" \t\r\n*").rstrip(" \t\r\n*.")
