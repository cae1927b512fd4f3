"""Divides tasks into train, gate and test, and tells when the data has changed."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from .base import InputError, derive_seed, digest
from .databases.address import is_url, without_secrets
from .task import Task
from .tasks_config import TasksConfig


@dataclass(frozen=True)
class Splits:
    train: list[Task]
    gate: list[Task]
    test: list[Task]


def split_tasks(tasks: Iterable[Task], config: TasksConfig) -> Splits:
    """A group's split depends on that group alone, so sizes only approach the shares, and a split can be empty."""
    splits = Splits([], [], [])
    by_group = attrgetter("group")
    for group, members in groupby(sorted(sorted(tasks, key=attrgetter("id")), key=by_group), by_group):
        position = derive_seed("split", group) / 2**63
        if position < config.test_share:
            splits.test.extend(members)
        elif position < config.test_share + config.gate_share:
            splits.gate.extend(members)
        else:
            splits.train.extend(members)
    return splits


def fingerprint(tasks: Iterable[Task]) -> str:
    """Changes with the tasks' content, groups and databases, but not with their order or where the files lie."""
    database_hash = functools.cache(_database_hash)

    def task_hash(task: Task) -> str:
        columns = dict(task.columns)
        if columns.get("database"):
            columns["database"] = database_hash(columns["database"])
        return digest(task.id, task.group, task.messages, task.reference, columns)

    return digest(sorted(map(task_hash, tasks)))


def _database_hash(database: str) -> str:
    if is_url(database):
        return digest(without_secrets(database))
    log = Path(f"{database}-wal")  # may hold committed rows that the main file lacks
    hashes = []
    try:
        for path in [Path(database), log] if log.exists() and log.stat().st_size else [Path(database)]:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"{database}: {error.strerror}. Restore the database that the tasks name.") from None
    return digest(hashes)
