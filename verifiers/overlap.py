"""Finds held-out tasks that a train task gives away, although they are in different groups."""

import re
from collections.abc import Mapping, Sequence

from .task import Task

_WORD = re.compile(r"\w+")


def overlaps(splits: Mapping[str, Sequence[Task]]) -> list[str]:
    """Tasks in two splits that have one reference and the same words, whatever their order and punctuation."""
    first: dict[tuple[str, ...], tuple[str, Task]] = {}
    found = []
    for split, tasks in splits.items():
        for task in tasks:
            words = sorted(_WORD.findall(" ".join(message["content"] for message in task.messages).casefold()))
            key = (" ".join(words), task.reference, str(task.columns.get("database")))
            earlier, other = first.setdefault(key, (split, task))
            if earlier != split:
                found.append(f"{task.origin} ({split}) has the words and the answer of {other.origin} ({earlier})")
    return found
