"""Loads a config's tasks."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from .base import InputError, digest
from .groups import assign_groups, ties_of
from .layouts.reader import SourceReader
from .layouts.row import Row
from .task import Task
from .tasks_config import TasksConfig


def load_tasks(config: TasksConfig, graded_by: str | None = None) -> list[Task]:
    """Every source's tasks, in order. Within a source, rows with the same id are one task.

    `graded_by` is the kind of verifier that the config names, if it names one.
    """
    sources = config.each_source()
    with _collector_paused():
        rows_of = [SourceReader(source, graded_by).rows() for source in sources]
        groups = iter(assign_groups(list(chain.from_iterable(rows_of))))
        tasks: dict[str, Task] = {}
        for source, rows in zip(sources, rows_of, strict=True):
            distinct = _distinct(_task(row, next(groups), source.name) for row in rows)
            for task in _within_limit(distinct, source.limit, source.path):
                if task.id in tasks:  # It stays a task of each source, since each may grade it differently.
                    task = replace(task, id=digest(task.id, source.name))
                tasks[task.id] = task
        return _within_limit(list(tasks.values()), config.limit, config.path or "tasks.sources")


def load_completions(config: TasksConfig, graded_by: str | None = None) -> list[tuple[Task, str]]:
    """Every row's task and its `completion`, in order. The prompt may be absent, and `limit` does not apply."""
    return [
        (_task(row, None, source.name), completion)
        for source in config.each_source()
        for row, completion in SourceReader(source, graded_by).completions()
    ]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and searching millions of them for some is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This pair counts them as old without a search.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def _task(row: Row, group: str | None, source: str) -> Task:
    name = row.task_id()
    content = row.messages, row.reference, row.columns
    return Task(name, group or name, *content, row.origin, source, row.kind, row.record, ties_of(row))


def _distinct(tasks: Iterator[Task]) -> list[Task]:
    distinct: dict[str, Task] = {}
    for task in tasks:
        kept = distinct.get(task.id)
        # Where duplicates differ in their other columns, the file's order does not decide which are kept.
        if kept is None or digest(task.columns) < digest(kept.columns):
            distinct[task.id] = task
    return list(distinct.values())


def _within_limit(tasks: list[Task], limit: int | None, place: str) -> list[Task]:
    if limit is None or len(tasks) <= limit:
        return tasks
    sizes = Counter(task.group for task in tasks)
    kept, room = set(), limit
    for group in sorted(sizes, key=lambda group: digest("limit", group)):
        if sizes[group] <= room:
            kept.add(group)
            room -= sizes[group]
    if not kept:
        raise InputError(
            f"{place}: the limit is {limit}, but the smallest group has {min(sizes.values())} tasks "
            "and groups stay whole. Raise the limit."
        )
    return [task for task in tasks if task.group in kept]
