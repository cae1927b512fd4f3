"""Keeping a task's own file, with its references and hidden tests, from the code that answers it."""

import functools
from pathlib import Path

from ..base import InputError
from ..task import Task
from .config import SandboxConfig


def file_of(task: Task) -> Path | None:
    return _resolved(task.origin.rpartition(":")[0])


def require_hidden(task: Task, config: SandboxConfig) -> None:
    if config.readable and (file := file_of(task)):
        require_unreadable(file, config, "task file")


def require_unreadable(place: Path, config: SandboxConfig, what: str) -> None:
    for path in config.readable:
        if (readable := _resolved(path)) and place.is_relative_to(readable):
            raise InputError(
                f"an answer could read {place}, since `sandbox.readable` names {path}; "
                f"move the {what}, or name a narrower folder"
            )


@functools.lru_cache(1024)
def _resolved(name: str) -> Path | None:
    return Path(name).resolve() if name and Path(name).exists() else None
