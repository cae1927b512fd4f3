"""Turns a JSONL or JSON file into rows, each with the line it starts on."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .base import InputError

MAX_FILE_BYTES = 1 << 30
MAX_NESTING = 100

Record = dict[str, Any]

_CONTENT = re.compile(r"\S|\Z")
_SHAPE = "A task file has one JSON object a line, or is one JSON list of objects."


def read_records(path: Path) -> Iterator[tuple[str, Record]]:
    """Each row with its origin, as `file:line`."""
    text = _read_text(path)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)
    position = _skip_space(text, 0)
    in_list = text.startswith("[", position)
    position = _skip_space(text, position + in_list)
    line, counted = 1, 0
    while position < len(text) and not (in_list and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        origin = f"{path}:{line}"
        record, end = _decode_row(decoder, text, position, origin)
        yield origin, record
        position = _skip_space(text, end)
        if in_list and text.startswith(",", position):
            position = _skip_space(text, position + 1)
    if in_list and text[position:].rstrip() != "]":
        line += text.count("\n", counted, position)
        raise InputError(f"{path}:{line}: the list must close with `]` at the very end of the file. {_SHAPE}")


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: the file is larger than {MAX_FILE_BYTES >> 30} GiB. Use a part of it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a JSONL or JSON task file.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text. Save the file as JSONL or JSON in UTF-8.") from None


def _skip_space(text: str, position: int) -> int:
    content = _CONTENT.search(text, position)
    assert content
    return content.start()


def _decode_row(decoder: json.JSONDecoder, text: str, start: int, origin: str) -> tuple[Record, int]:
    try:
        record, end = decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise InputError(f"{origin}: the row is not valid JSON ({cause}). {_SHAPE}") from None
    except ValueError as error:
        raise InputError(f"{origin}: {error}.") from None
    except RecursionError:
        raise _too_deep(origin) from None
    if not isinstance(record, dict):
        raise InputError(f"{origin}: the row is not a JSON object. {_SHAPE}")
    brackets = text.count("{", start, end) + text.count("[", start, end)
    if brackets > MAX_NESTING and _depth(record) > MAX_NESTING:
        raise _too_deep(origin)
    return record, end


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        repeated = next(key for key, following in itertools.pairwise(keys) if key == following)
        raise ValueError(f"the key `{repeated}` appears twice. Keep one")
    return record


def _depth(record: Record) -> int:
    depth, level = 0, [record]
    while level:
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        depth, level = depth + 1, [child for child in children if isinstance(child, dict | list)]
    return depth


def _too_deep(origin: str) -> InputError:
    return InputError(f"{origin}: the row is nested more than {MAX_NESTING} levels deep. Flatten it.")
