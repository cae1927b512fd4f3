"""Turns a row into a task: which column is which, in plain files and in the well-known data sets."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .base import InputError, digest
from .math_text import CALCULATOR_MARK
from .records import Record
from .task import Message, Task
from .tasks_config import TasksConfig
from .text import excerpt

PROMPT_COLUMNS = ("prompt", "question", "problem", "messages")
ANSWER_COLUMNS = ("answer", "query")
ROLES = ("system", "user", "assistant", "tool")

_GSM8K_ENDING = re.compile(r"(?:\A|\s)####[ \t]*(.*)\Z")
_THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")


@dataclass(frozen=True)
class Entry:
    """A row as a task that is alone in its group, and the name of the group that it asks for."""

    task: Task
    group_name: str | None


class _Row:
    """Hands out a record's columns, whatever their letter case, and keeps those that nobody took."""

    def __init__(self, origin: str, record: Record) -> None:
        self.origin = origin
        self.rest = dict(record)
        self._record = record
        self._keys = {key.strip().casefold(): key for key in record}

    def find(self, *names: str) -> str | None:
        """The first of these columns that has a value."""
        for name in names:
            key = name if name in self._record else self._keys.get(name.casefold())
            if key is not None and self._record[key] is not None:
                return key
        return None

    def require(self, names: tuple[str, ...], cure: str) -> str:
        if key := self.find(*names):
            return key
        present = excerpt(", ".join(key for key, value in self._record.items() if value is not None), 200)
        raise self.error(f"the row has no `{names[0]}` (it has: {present or 'nothing'}). {cure}")

    def take(self, key: str) -> Any:
        self.rest.pop(key, None)
        return self._record[key]

    def take_text(self, key: str) -> str:
        value = self.take(key)
        if isinstance(value, list | dict) or (isinstance(value, float) and not math.isfinite(value)):
            raise self.error(f"`{key}` is {excerpt(str(value))}. Make it text or a number.")
        return self.valid_text(key, str(value))

    def valid_text(self, key: str, text: str) -> str:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise self.error(f"`{key}` holds half of a \\uD800-style pair. Remove or complete it.") from None
        return text

    def error(self, message: str) -> InputError:
        return InputError(f"{self.origin}: {message}")


class RowReader:
    def __init__(self, config: TasksConfig) -> None:
        self._config = config
        self._folder = _absolute(Path(config.path).expanduser()).parent
        self._databases = _absolute(Path(config.databases or self._folder / "database").expanduser())
        self._located: dict[tuple[str, bool], tuple[str, str]] = {}

    def entry(self, origin: str, record: Record) -> Entry:
        row = _Row(origin, record)
        key = row.require(self._prompt_columns, "Add one, or name the column in tasks.prompt_column.")
        return self._entry(row, _messages(row, key))

    def completion(self, origin: str, record: Record) -> tuple[Task, str]:
        row = _Row(origin, record)
        completion = _completion(row, row.require(("completion",), "Put the answer to grade in that column."))
        key = row.find(*self._prompt_columns)
        return self._entry(row, _messages(row, key) if key and record[key] != "" else []).task, completion

    @property
    def _prompt_columns(self) -> tuple[str, ...]:
        return (self._config.prompt_column,) if self._config.prompt_column else PROMPT_COLUMNS

    def _entry(self, row: _Row, messages: list[Message]) -> Entry:
        database_name = self._place_database(row)
        reference = self._reference(row, is_query=database_name is not None)
        group_name = self._group_name(row)
        task_id = digest(messages, reference, database_name)
        return Entry(Task(task_id, task_id, messages, reference, row.rest, row.origin), group_name)

    def _reference(self, row: _Row, is_query: bool) -> str:
        # With no database, a `query` column is more likely a question than a gold query.
        usual = ANSWER_COLUMNS if is_query else ANSWER_COLUMNS[:1]
        names = (self._config.answer_column,) if self._config.answer_column else usual
        key = row.require(names, "Add one, or name the column in tasks.answer_column.")
        reference = row.take_text(key).strip()
        if not is_query and (ending := _GSM8K_ENDING.search(reference)):
            row.rest.setdefault("solution", CALCULATOR_MARK.sub("", reference))
            reference = ending[1].replace(",", "") if _THOUSANDS.fullmatch(ending[1]) else ending[1]
        if not reference:
            raise row.error(f"`{key}` is empty, so the task cannot be graded. Fill it in or remove the row.")
        return reference

    def _group_name(self, row: _Row) -> str | None:
        key = row.find(self._config.group_column or "group")
        return (row.take_text(key).strip() or None) if key else None

    def _place_database(self, row: _Row) -> str | None:
        """Puts the database's absolute path in the row, and returns a name for it that survives moving the files."""
        path_key = row.find("database")
        key = path_key or row.find("db_id")
        if key is None:
            return None
        written = row.take_text(key).strip()
        if not written:
            return None
        place = (written, path_key is None)
        if place not in self._located:
            self._located[place] = self._beside_file(row, written) if path_key else self._in_spider(row, written)
        if not path_key:
            row.rest["db_id"] = written
        row.rest["database"], name = self._located[place]
        return name

    def _beside_file(self, row: _Row, written: str) -> tuple[str, str]:
        path = _absolute(self._folder / os.path.expanduser(written))  # noqa: PTH111  (Path's raises on an unknown user)
        if not os.path.isfile(path):  # noqa: PTH113  (Path's raises on a name that is too long)
            # A URL may hold a password, so it is not repeated.
            cause = "`database` is a URL" if "://" in written else f"there is no database at {excerpt(str(path), 300)}"
            raise row.error(f"{cause}. Give the path of a SQLite file, relative to the task file.")
        inside = path.is_relative_to(self._folder)
        return str(path), str(path.relative_to(self._folder)) if inside else os.path.normpath(written)

    def _in_spider(self, row: _Row, name: str) -> tuple[str, str]:
        path = self._databases / name / f"{name}.sqlite"
        if not os.path.isfile(path):  # noqa: PTH113
            raise row.error(f"there is no database at {path}. Set tasks.databases to Spider's `database` folder.")
        return str(path), name


def _absolute(path: Path) -> Path:
    """Links are not followed, so that a linked task file finds the databases beside the link."""
    return Path(os.path.normpath(path.absolute()))


def _messages(row: _Row, key: str) -> list[Message]:
    prompt = row.take(key)
    messages = [{"role": "user", "content": prompt.strip()}] if isinstance(prompt, str) else prompt
    if not isinstance(messages, list) or not all(map(_is_message, messages)):
        raise row.error(
            f"`{key}` is {excerpt(str(prompt))}. Make it text, or a list of messages that each have "
            f"a `role` ({', '.join(ROLES)}) and text as `content`."
        )
    if not messages or not messages[-1]["content"].strip():
        raise row.error(f"`{key}` is empty. Fill it in or remove the row.")
    if messages[-1]["role"] == "assistant":
        raise row.error(f"`{key}` ends with the assistant's reply. Move the reply to the `answer` column.")
    for message in messages:
        row.valid_text(key, message["content"])
    return messages


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and value.get("role") in ROLES and isinstance(value.get("content"), str)


def _completion(row: _Row, key: str) -> str:
    value = row.rest[key]
    if isinstance(value, list) and value and _is_message(value[-1]):
        return row.valid_text(key, row.take(key)[-1]["content"])
    return row.take_text(key)
