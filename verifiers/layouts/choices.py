"""Multiple choice, as in ARC and MMLU: the options go into the prompt, and the answer becomes a letter."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import Any

from ..text import excerpt
from .row import Row


def read_choices(row: Row, key: str, choices: Any) -> None:
    """The reference stays as written until `settle_letters` has seen every row."""
    labels, options = _labelled(row, key, choices)
    if not 2 <= len(options) <= len(LETTERS):
        raise row.error(
            f'`{key}` is {excerpt(str(choices))}. Give 2 to {len(LETTERS)} options, such as ["red", "blue"].'
        )
    row.kind, row.checks, row.columns["choices"] = "choice", ("choices",), options
    if row.messages:
        question = row.messages[-1]["content"]
        row.question = " ".join([*(m["content"] for m in row.messages if m["role"] != "system"), *sorted(options)])
        lettered = list(zip(LETTERS, options, strict=False))
        if not all(
            text in question and re.search(rf"\b{a}[).:]\s*{re.escape(text)}", question) for a, text in lettered
        ):
            listing = "\n".join(f"{letter}. {text}" for letter, text in lettered)
            row.messages[-1] = row.messages[-1] | {"content": f"{question}\n\n{listing}"}
    if row.reference:
        row.readings = _readings(row.reference, labels, options)
        if not row.readings:
            raise row.error(f"`{row.answer_key}` is {excerpt(row.reference)}, which is no option. Give its letter.")


def settle_letters(rows: Sequence[Row]) -> None:
    """`1` may be the first option, the second, or one that reads "1". Only a way that fits the whole file counts."""
    answered = [(row, row.readings) for row in rows if row.readings]
    if not answered:
        return
    if bare := next((row for row in rows if not row.checks and re.fullmatch("[A-Z]", row.reference)), None):
        raise bare.error("the answer is a letter, but the row has no `choices`. Fill them in or remove the row.")
    common = set.intersection(*(set(readings) for _, readings in answered))
    for row, readings in answered:
        fitting = {way: index for way, index in readings.items() if way in common} or readings
        indices = {fitting["label"]} if "label" in fitting else set(fitting.values())
        if len(indices) > 1:
            letters = " or ".join(LETTERS[index] for index in sorted(indices))
            raise row.error(f"`{row.answer_key}` is {excerpt(row.reference)}, which may mean {letters}. Use letters.")
        row.reference = LETTERS[indices.pop()]


def _labelled(row: Row, key: str, choices: Any) -> tuple[list[str], list[str]]:
    match choices:
        case {"label": list(labels), "text": list(options)} if len(labels) == len(options):
            pass
        case dict():
            given = {label: text for label, text in choices.items() if text is not None}
            labels, options = list(given), list(given.values())
        case list() if all(isinstance(choice, dict) for choice in choices):
            labels, options = [choice.get("label") for choice in choices], [choice.get("text") for choice in choices]
        case _:
            labels, options = None, choices
    texts = [text.strip() for text in row.texts(key, options)]
    return [str(label).strip().casefold() for label in labels or LETTERS[: len(texts)]], texts


def _readings(answer: str, labels: list[str], options: list[str]) -> dict[str, int]:
    readings = {}
    if (label := answer.strip("().").casefold()) in labels:
        readings["label"] = labels.index(label)
    if answer in options:
        readings["text"] = options.index(answer)
    if answer.isdecimal() and len(answer) <= 2:
        indices = {f"counted from {first}": int(answer) - first for first in (0, 1)}
        readings |= {way: index for way, index in indices.items() if 0 <= index < len(options)}
    return readings
