"""Finds the JSON in an answer, reads it strictly, and compares it with another value."""

import json
import math
import re
from decimal import Decimal
from typing import Any

from .text import excerpt, without_lead

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 64

# A fence's marks stand at a line's edge, where no JSON string can hold them.
_FENCE = re.compile(r"```(?:json\b|[ \t\r]*\n)(.*?)(?:```[ \t\r]*$|\Z)", re.IGNORECASE | re.DOTALL | re.MULTILINE)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_OPENING = re.compile(r"[\[{]")
_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+"')


class JsonError(Exception):
    """The message completes a sentence that starts with "the answer" or "the reference"."""


def extract_json(answer: str) -> str:
    """The one fenced block, else the text from its first bracket to its last, else the whole text."""
    text = without_lead(answer)
    if _SCALAR.fullmatch(text):
        return text
    blocks = {block.strip() for block in _FENCE.findall(text)} if not _OPENING.match(text) else set()
    if len(blocks) > 1:
        raise JsonError("has several blocks of JSON; give one")
    if blocks:
        return blocks.pop()
    opening, end = _OPENING.search(text), max(text.rfind("}"), text.rfind("]"))
    return text[opening.start() : end + 1] if opening and opening.start() < end else text


def read_json(text: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise JsonError(f"is longer than {MAX_CHARACTERS:,} characters")
    depth = 0
    for token in _STRING_OR_BRACKET.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if depth > MAX_DEPTH:
            raise JsonError(f"is nested more than {MAX_DEPTH} deep")
    try:
        return json.loads(text, object_pairs_hook=_object, parse_float=_number, parse_constant=_number)
    except ValueError as error:
        raise JsonError(f"is not one JSON value: {excerpt(str(error))}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for key, value in pairs:
        if key in members:
            raise JsonError(f"gives the key {shown(key)} twice")
        members[key] = value
    return members


def _number(text: str) -> float | int:
    if not math.isfinite(number := float(text)):
        raise JsonError(f"has {excerpt(text)}, which is not a finite number")
    return int(Decimal(text)) if abs(number) >= 2**53 else number  # so that 1e30 equals its digits


def difference(expected: Any, given: Any, path: str = "$") -> str | None:
    """The first place where they differ. It does not give the expected value away."""
    if _kind(expected) != _kind(given):
        return f"{path} is {_kind(given)}, not {_kind(expected)}"
    if isinstance(expected, dict):
        if missing := [key for key in expected if key not in given]:
            return f"{path} lacks the key {shown(missing[0])}"
        if extra := [key for key in given if key not in expected]:
            return f"{path} has the extra key {shown(extra[0])}"
        parts = ((expected[key], given[key], f"{path}.{key}") for key in expected)
    elif isinstance(expected, list):
        if len(given) != len(expected):
            return f"{path} has {len(given)} items, not {len(expected)}"
        parts = ((item, given[index], f"{path}[{index}]") for index, item in enumerate(expected))
    else:
        return None if expected == given else f"{path} is {shown(given)}, which is not the reference's value"
    return next(filter(None, (difference(*part) for part in parts)), None)


def shown(value: Any) -> str:
    return excerpt(json.dumps(value), 40)


def _kind(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}
    return kinds.get(type(value), "a number")
