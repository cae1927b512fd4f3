"""What a checkpoint needs beside its weights, found without a config."""

import shutil
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ...rollouts.config import AgentConfig
from ...verifiers.base import InputError
from ...verifiers.files import load_tasks
from ...verifiers.task import Task
from ...verifiers.tasks_config import TasksConfig
from ..config import Config
from ..config_file import load_config, map_paths
from ..lineage.checkpoints import Checkpoint
from ..lineage.folder import RunFolder, read_model
from ..lineage.records import ExportRecord, KeptTasks, Manifest, Record

_SECTIONS = ("model", "agent", "sandbox", "hardware")
_PRESET = "quickstart"


@dataclass(frozen=True)
class Stored:
    """The parts of a config that a checkpoint carries."""

    sections: dict[str, Any]
    tasks: dict[str, Any] | None
    rank: int = 1
    """Of the adapters that its run trains."""


def stored_with(checkpoint: Checkpoint) -> Stored:
    record = checkpoint.record
    if isinstance(record, Record | Manifest):
        agent = (record.policy if isinstance(record, Record) else record.start).agent.model_dump(mode="json")
        trained_on = record.config.get("hardware", {})
        # The rest of its hardware settings were for the machine that trained it.
        hardware = {"precision": trained_on.get("precision")}
        if shutil.which(python := trained_on.get("vllm", {}).get("python") or ""):
            hardware["vllm"] = {"python": python}
        sections = {"agent": agent, "sandbox": record.config.get("sandbox"), "hardware": hardware}
        return Stored(sections, record.config["tasks"], record.config["lora"]["rank"])
    if isinstance(record, ExportRecord):
        folder = checkpoint.folder or Path(checkpoint.model)
        agent = map_paths(record.agent, lambda _, anchor, value: anchor.resolve(value, folder), AgentConfig)
        tasks = {"path": record.generated_tasks} if record.generated_tasks else None
        return Stored({"agent": agent, "hardware": {"precision": record.precision}}, tasks)
    return Stored({}, None)


def settings_of(checkpoint: Checkpoint, overrides: Sequence[str]) -> Config:
    """Only its model, agent, sandbox and hardware mean anything."""
    keys = [override.partition("=")[0] for override in overrides]
    if other := [key for key in keys if key.partition(".")[0] not in _SECTIONS]:
        raise InputError(f"`{other[0]}` has no meaning here. Give model=FOLDER, or keys of {', '.join(_SECTIONS[1:])}.")
    sections = dict.fromkeys(_SECTIONS[1:]) | stored_with(checkpoint).sections
    if {"hardware.engine", "hardware.vllm.urls"} & set(keys) and "hardware.engine=vllm" not in overrides:
        (sections["hardware"] or {}).pop("vllm", None)
    stored = [f"{key}={yaml.safe_dump(values, sort_keys=False)}" for key, values in sections.items()]
    try:
        config = load_config(_PRESET, [f"model={checkpoint.model}", *stored, *overrides])
    except InputError as error:
        raise InputError(str(error).replace(f"{_PRESET}: ", "")) from None
    checkpoint.require_base(config.model)
    return config


def database_columns(checkpoint: Checkpoint, needs: Set[str]) -> dict[str, Any]:
    """The `database` or `schema` that all the run's tasks have. Where each brought a schema, so must each request."""
    need = "The agent needs a database"
    cure = "Name the one to use with --database"
    cure += "." if "database" in needs else ", or give its tables with --column schema=TEXT."
    if (settings := stored_with(checkpoint).tasks) is None:
        raise InputError(f"{need}, and an export holds none. {cure}")
    try:
        tasks = _own_tasks(checkpoint, TasksConfig.model_validate(settings))
    except (InputError, ValidationError) as error:
        raise InputError(f"{need}, and the run's tasks cannot be read. {cure}\n{error}") from None
    columns = {}
    if "schema" in needs and all("schema" in task.columns for task in tasks):
        if all(task.columns["schema"] == tasks[0].columns["schema"] for task in tasks):
            columns["schema"] = tasks[0].columns["schema"]
        if "database" not in needs:
            return columns
    if len(databases := {database for task in tasks if (database := task.columns.get("database"))}) != 1:
        raise InputError(f"{need}, and the run's tasks have {len(databases)}. {cure}")
    return columns | {"database": databases.pop()}


def _own_tasks(checkpoint: Checkpoint, settings: TasksConfig) -> list[Task]:
    """Its file may be a later run's by now, or gone. What is still there comes first, as it has the passwords."""
    if not (isinstance(checkpoint.record, Record) and checkpoint.folder):
        return load_tasks(settings)
    path = RunFolder(checkpoint.folder.absolute().parent.parent).tasks_path(checkpoint.record.run)
    if not path.is_file():
        return load_tasks(settings)
    kept = read_model(path, KeptTasks)
    tasks = {values["id"]: Task(**values) for values in (*kept.gate, *kept.train)}
    own = set[str]().union(*kept.identities.values())
    with suppress(InputError):
        tasks |= {task.id: task for task in load_tasks(settings) if task.id in own}
    return list(tasks.values())
