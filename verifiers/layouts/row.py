"""A row on its way to being a task."""

import functools
import json
import math
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from ..base import InputError, digest
from ..formats.json_rows import decode_json
from ..formats.limits import Record
from ..task import Message
from ..text import excerpt

_SCALARS = frozenset({str, int, float, bool, type(None)})


class Row:
    """Hands out a record's columns, whatever their letter case, and gathers what a layout makes of them."""

    __slots__ = (
        "answer_key", "checks", "columns", "database_name", "format", "group_name", "keys", "kind", "messages",
        "origin", "question", "readings", "record", "reference",
    )  # fmt: skip

    def __init__(self, origin: str, record: Record, file_format: str) -> None:
        self.origin = origin
        self.record = record
        self.format = file_format
        self.keys = _folded(tuple(record))
        self.columns = plain_values(record) if file_format == "arrow" else dict(record)
        """Those that nobody took, and those that a layout added."""
        self.messages: list[Message] = []
        self.reference = ""
        self.answer_key: str | None = None
        self.kind: str | None = None
        self.checks: tuple[str, ...] = ()
        """The columns, other than the reference, that an answer is graded against."""
        self.readings: dict[str, int] | None = None
        """For a choice: the option that the answer names, under each way of reading it."""
        self.question: str | None = None
        """What tells that two rows ask the same, where that is not the prompt."""
        self.database_name: str | None = None
        self.group_name: str | None = None

    def find(self, *names: str) -> str | None:
        """The first of these columns that has a value."""
        for name in names:
            key = name if name in self.record else self.keys.get(name.casefold())
            if key is not None and self.record[key] is not None:
                return key
        return None

    def filled(self, *names: str) -> str | None:
        """Like `find`, for names in lower case, but an empty cell or list is no value either."""
        for name in names:
            if (key := self.keys.get(name)) and self.record[key] not in (None, "", [], "[]"):
                return key
        return None

    def require(self, names: tuple[str, ...], cure: str) -> str:
        if key := self.find(*names):
            return key
        raise self.lacks(names[0], cure)

    def lacks(self, name: str, cure: str) -> InputError:
        present = excerpt(", ".join(key for key, value in self.record.items() if value is not None), 200)
        return self.error(f"the row has no `{name}` (it has: {present or 'nothing'}). {cure}")

    def take(self, key: str) -> Any:
        return self.columns.pop(key, self.record[key])

    def take_text(self, key: str) -> str:
        return self.text(key, self.take(key))

    def take_json(self, key: str) -> Any:
        return self.parsed(key, self.take(key))

    def text(self, key: str, value: Any) -> str:
        if not isinstance(value, str):
            if (
                value is None
                or isinstance(value, list | dict)
                or (isinstance(value, float) and not math.isfinite(value))
            ):
                raise self.error(f"`{key}` is {excerpt(str(value))}. Make it text or a number.")
            return str(value)
        try:
            value.encode()
        except UnicodeEncodeError:
            raise self.error(f"`{key}` holds half of a \\uD800-style pair. Remove or complete it.") from None
        return value

    def texts(self, key: str, value: Any) -> list[str]:
        """A lone value is a list of one."""
        return [self.text(key, part) for part in (value if isinstance(value, list) else [value])]

    def parsed(self, key: str, value: Any) -> Any:
        """Tables hold lists and objects as JSON text."""
        if not (isinstance(value, str) and (text := value.strip()).startswith(("[", "{"))):
            return value
        try:
            parsed, end = decode_json(text, 0, self.origin)
        except json.JSONDecodeError:
            parsed, end = None, 0
        if end < len(text):
            raise self.error(f'`{key}` is {excerpt(text)}. Write it as JSON, with double quotes, such as ["a", "b"].')
        return parsed

    def without_padding(self, value: Any) -> Any:
        """Arrow gives every object in a column the keys of all the others, as nulls."""
        return _without_nulls(value) if self.format == "arrow" else value

    def ask(self, prompt: str) -> None:
        self.messages = [{"role": "user", "content": prompt}]

    def task_id(self) -> str:
        if self.reference and not self.checks:
            return digest(self.messages, self.reference, self.database_name)
        # Where nothing is known to grade an answer, a reward function may read any column.
        names = self.checks or [name for name in self.columns if name.casefold() not in ("id", "database")]
        checks = {name.casefold(): self.columns[name] for name in names if name in self.columns}
        return digest(self.messages, self.reference, self.database_name, checks)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.origin}: {message}")


@functools.lru_cache(maxsize=256)
def _folded(keys: tuple[str, ...]) -> Mapping[str, str]:
    return {key.strip().casefold(): key for key in keys}


def plain_values(value: Any) -> Any:
    """As JSON would hold it: Arrow also has dates, decimals and bytes."""
    if isinstance(value, dict):
        return {key: part if type(part) in _SCALARS else plain_values(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [part if type(part) in _SCALARS else plain_values(part) for part in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime):  # pandas stores a date as its midnight.
        return str(value).removesuffix(" 00:00:00")
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(part) for key, part in value.items() if part is not None}
    return [_without_nulls(part) for part in value] if isinstance(value, list) else value
