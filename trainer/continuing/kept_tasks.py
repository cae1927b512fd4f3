"""What a lineage keeps of each run's tasks, so that later runs need none of its task files."""

import hashlib
import heapq
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ...verifiers.base import InputError, digest
from ...verifiers.databases.address import is_url, without_secrets
from ...verifiers.databases.sqlite import connect_read_only
from ...verifiers.files import load_tasks
from ...verifiers.layouts.row import plain_values
from ...verifiers.splits import split_tasks
from ...verifiers.storage import write_atomically
from ...verifiers.task import Task
from ...verifiers.tasks_config import TasksConfig
from ..data import Past, identities
from ..lineage.checkpoints import checkpoint_in
from ..lineage.folder import RunFolder, read_model, write_model
from ..lineage.records import KeptTasks, Manifest
from ..report.scores import scored_tasks

_REHEARSED_TASKS = 256
_DATABASE_BYTES = 64_000_000


def kept_of(splits: Mapping[str, Sequence[Task]]) -> KeptTasks:
    rehearsed = heapq.nsmallest(_REHEARSED_TASKS, splits["train"], key=lambda task: digest("rehearse", task.id))
    return KeptTasks(
        identities={name: sorted(set().union(*map(identities, tasks))) for name, tasks in splits.items()},
        gate=list(map(_stored, splits["gate"])),
        train=list(map(_stored, rehearsed)),
    )


def keep(folder: RunFolder, run: int, kept: KeptTasks) -> None:
    """With a copy of the smallest SQLite files, for when the originals have gone."""
    used = {task["columns"].get("database") for task in (*kept.gate, *kept.train)}
    files = [Path(name) for name in used if name and not is_url(name) and Path(name).is_file()]
    copies, room = {}, _DATABASE_BYTES
    for size, file in sorted((file.stat().st_size, file) for file in files):
        if (room := room - size) < 0:
            break
        # A file that is no database is the verifier's to object to.
        with suppress(sqlite3.Error), closing(connect_read_only(str(file))) as connection:
            content = connection.serialize()
            copies[str(file)] = name = f"{hashlib.sha256(content).hexdigest()[:16]}.sqlite"
            if not (folder.databases_path / name).exists():
                write_atomically(folder.databases_path / name, content)
    write_model(folder.tasks_path(run), kept.model_copy(update={"copies": copies}))


def read_kept(folder: RunFolder, current: Sequence[Task]) -> dict[int, KeptTasks]:
    """By run. `current` may hold tasks that a run which kept none has lost."""
    return {
        run.number: read_model(path, KeptTasks)
        if (path := folder.tasks_path(run.number)).exists()
        else _recovered(folder, run, current)
        for run in folder.manifest().runs
    }


def past_of(folder: RunFolder, kept: Mapping[int, KeptTasks]) -> Past:
    records = folder.records()
    trained = [kept[run].identities["train"] for run in {record.run for record in records}]
    gate, test = (frozenset[str]().union(*(run.identities[name] for run in kept.values())) for name in ("gate", "test"))
    return Past(frozenset[str]().union(*trained), gate, test)


def _stored(task: Task) -> dict[str, Any]:
    def public(values: Mapping[str, Any]) -> dict[str, Any]:
        named = {
            key for key, value in values.items() if key.strip().casefold() == "database" and isinstance(value, str)
        }
        return {key: without_secrets(value.strip()) if key in named else value for key, value in values.items()}

    return vars(task) | {"columns": public(task.columns), "row": public(plain_values(dict(task.row)))}


def _recovered(folder: RunFolder, run: Manifest, current: Iterable[Task]) -> KeptTasks:
    """A released run kept only its tasks' ids, so the tasks are looked for in its own file and in the current one."""
    settings, own = TasksConfig.model_validate(run.config["tasks"]), []
    with suppress(InputError):
        own = load_tasks(settings, (run.config.get("verifier") or {}).get("kind"))
    found = {task.id: task for task in (*current, *own)}
    checkpoints = (checkpoint_in(folder, record) for record in (None, *folder.records(run.number)))
    trained = frozenset[str]().union(*(checkpoint.trained_on() for checkpoint in checkpoints))
    by_content = vars(split_tasks((task for task in own if trained.isdisjoint((task.id, task.group))), settings))
    groups = {
        name: scored_tasks(folder, run.number, name) or {task.id: task.group for task in by_content[name]}
        for name in ("gate", "test")
    }
    ids = {"train": trained, **groups}
    kept = kept_of({name: [found[key] for key in sorted(keys) if key in found] for name, keys in ids.items()})
    for name, keys in ids.items():
        kept.identities[name] = sorted({*kept.identities[name], *keys, *groups.get(name, {}).values()})
    return kept.model_copy(update={"lost": sorted(groups["gate"].keys() - found.keys())})
