"""JSONL and JSON."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..base import InputError
from .limits import MAX_NESTING, Record, require_rows, require_shallow, too_deep

# Joining files leaves byte-order marks between rows.
_SPACE = re.compile(r"[\s\ufeff]*")
_SHAPE = "A task file has one JSON object a line, or is one JSON list of objects."


def json_rows(path: Path, text: str) -> Iterator[tuple[str, Record]]:
    require_rows(path, text.count("\n{"))
    position = _skip_space(text, 0)
    in_list = text.startswith("[", position)
    position = _skip_space(text, position + in_list)
    name, line, counted = str(path), 1, 0
    while position < len(text) and not (in_list and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        origin = f"{name}:{line}"
        try:
            record, end = decode_json(text, position, origin)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise InputError(f"{origin}: the row is not valid JSON ({cause}). {_SHAPE}") from None
        if not isinstance(record, dict):
            raise InputError(f"{origin}: the row is not a JSON object. {_SHAPE}")
        yield origin, record
        position = _skip_space(text, end)
        if in_list and text.startswith(",", position):
            position = _skip_space(text, position + 1)
    if in_list and text[position:].rstrip() != "]":
        line += text.count("\n", counted, position)
        raise InputError(f"{path}:{line}: the list must close with `]` at the very end of the file. {_SHAPE}")


def decode_json(text: str, start: int, origin: str) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Bad syntax is left to the caller, as a JSONDecodeError."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise InputError(f"{origin}: {error}.") from None
    except RecursionError:
        raise too_deep(origin) from None
    if isinstance(value, dict | list) and text.count("{", start, end) + text.count("[", start, end) > MAX_NESTING:
        require_shallow(origin, value, _nested_parts)
    return value, end


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space
    return space.end()


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        repeated = next(key for key, following in itertools.pairwise(keys) if key == following)
        raise ValueError(f"the key `{repeated}` appears twice. Keep one")
    return record


def _nested_parts(node: Record | list[Any]) -> Iterator[Any]:
    return (part for part in (node.values() if isinstance(node, dict) else node) if isinstance(part, dict | list))


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)
