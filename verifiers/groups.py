"""Finds the tasks that must stay in one split, because seeing one gives away another."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from .base import digest
from .databases.address import without_secrets
from .layouts.row import Row
from .sql_text import normalise_query
from .task import Message, Task

_Key = tuple[int, str]
_NAME, _QUERY, _PROMPT = range(3)


def assign_groups(rows: Sequence[Row]) -> list[str]:
    """A group for each row. Rows that share a named group, gold query or prompt share one, transitively.

    A group is called after its least key, and names sort before queries and queries before prompts. So a new
    paraphrase does not rename a group, and thereby move it to another split.
    """
    parents: dict[_Key, _Key] = {}

    def root(key: _Key) -> _Key:
        while (parent := parents.get(key, key)) != key:
            parents[key] = key = parents.get(parent, parent)
        return key

    first_keys = []
    for row in rows:
        keys = _keys(row)
        if len(keys) > 1:
            least, *others = sorted({root(key) for key in keys})
            parents.update(dict.fromkeys(others, least))
        first_keys.append(keys[0])
    roots = [root(key) for key in first_keys] if parents else first_keys
    names = {key: digest(*key) for key in set(roots)}
    return [names[key] for key in roots]


def shared_questions(tasks: Iterable[Task]) -> list[list[Task]]:
    """For each question that more than one source asks, its tasks. They are always in one split."""
    asking: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        if task.source:
            asking[_folded(_question(task.messages))].append(task)
    return [same for same in asking.values() if len({task.source for task in same}) > 1]


def question_key(task: Task) -> str:
    """The same for tasks that ask the same, whatever their answers and groups."""
    return digest(_PROMPT, question) if (question := _folded(_question(task.messages))) else task.id


def ties_of(row: Row) -> tuple[str, ...]:
    """Less the key that `question_key` finds again."""
    if not (row.question or row.database_name or row.group_name is not None):
        return ()
    return tuple(digest(*key) for key in _keys(row)[0 if row.question else 1 :])


def _keys(row: Row) -> list[_Key]:
    keys = [(_PROMPT, _folded(row.question or _question(row.messages)) or row.task_id())]
    if row.database_name and row.kind == "sql" and row.reference:
        name = PurePath(without_secrets(row.columns["database"])).stem
        keys.append((_QUERY, f"{name}\n{normalise_query(row.reference)}"))
    if row.group_name is not None:
        keys.append((_NAME, row.group_name))
    return keys


def _question(messages: list[Message]) -> str:
    return " ".join([message["content"] for message in messages if message["role"] != "system"])


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
