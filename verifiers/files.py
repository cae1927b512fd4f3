"""Loads a task file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .base import InputError, digest
from .groups import assign_groups
from .layouts import RowReader
from .records import Record, read_records
from .task import Task
from .tasks_config import TasksConfig


def load_tasks(config: TasksConfig) -> list[Task]:
    """The file's tasks, in its order. Rows with the same prompt, reference and database are one task."""
    reader = RowReader(config)
    entries = [reader.entry(origin, record) for origin, record in _records(config)]
    if config.group_column and all(entry.group_name is None for entry in entries):
        raise InputError(f"{config.path}: no row has a `{config.group_column}`. Correct tasks.group_column.")
    tasks: dict[str, Task] = {}
    for entry, group in zip(entries, assign_groups(entries), strict=True):
        kept = tasks.get(entry.task.id)
        # Where duplicates differ in their other columns, the file's order does not decide which are kept.
        if kept is None or digest(entry.task.columns) < digest(kept.columns):
            tasks[entry.task.id] = replace(entry.task, group=group)
    return _within_limit(list(tasks.values()), config)


def load_completions(config: TasksConfig) -> list[tuple[Task, str]]:
    """Every row's task and its `completion`, in order. The prompt may be absent, and `limit` does not apply."""
    reader = RowReader(config)
    return [reader.completion(origin, record) for origin, record in _records(config)]


def _records(config: TasksConfig) -> Iterator[tuple[str, Record]]:
    empty = True
    for row in read_records(Path(config.path).expanduser()):
        empty = False
        yield row
    if empty:
        raise InputError(f'{config.path}: there are no tasks. Add rows such as {{"prompt": "2+2?", "answer": 4}}.')


def _within_limit(tasks: list[Task], config: TasksConfig) -> list[Task]:
    if config.limit is None or len(tasks) <= config.limit:
        return tasks
    sizes = Counter(task.group for task in tasks)
    kept, room = set(), config.limit
    for group in sorted(sizes, key=lambda group: digest("limit", group)):
        if sizes[group] <= room:
            kept.add(group)
            room -= sizes[group]
    if not kept:
        raise InputError(
            f"{config.path}: tasks.limit is {config.limit}, but the smallest group has {min(sizes.values())} tasks "
            "and groups stay whole. Raise the limit."
        )
    return [task for task in tasks if task.group in kept]
