"""Finds the tasks that must stay in one split, because seeing one gives away another."""

import unicodedata
from pathlib import PurePath

from .base import digest
from .layouts import Entry
from .sql_text import normalise_query

_Key = tuple[int, str]
_NAME, _QUERY, _PROMPT = range(3)


def assign_groups(entries: list[Entry]) -> list[str]:
    """A group for each entry. Entries that share a named group, gold query or prompt share one, transitively.

    A group is called after its least key, and names sort before queries and queries before prompts. So a new
    paraphrase does not rename a group, and thereby move it to another split.
    """
    parents: dict[_Key, _Key] = {}

    def root(key: _Key) -> _Key:
        while (parent := parents.get(key, key)) != key:
            parents[key] = key = parents.get(parent, parent)
        return key

    first_keys = []
    for entry in entries:
        keys = _keys(entry)
        least, *others = sorted({root(key) for key in keys})
        parents.update(dict.fromkeys(others, least))
        first_keys.append(keys[0])
    roots = [root(key) for key in first_keys]
    names = {key: digest(*key) for key in set(roots)}
    return [names[key] for key in roots]


def _keys(entry: Entry) -> list[_Key]:
    task = entry.task
    prompt = " ".join(message["content"] for message in task.messages if message["role"] != "system")
    keys = [(_PROMPT, " ".join(unicodedata.normalize("NFKC", prompt).casefold().split()) or task.id)]
    if database := task.columns.get("database"):
        keys.append((_QUERY, f"{PurePath(database).stem}\n{normalise_query(task.reference)}"))
    if entry.group_name is not None:
        keys.append((_NAME, entry.group_name))
    return keys
