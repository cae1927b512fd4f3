"""The sandbox's settings."""

import shlex

from pydantic import Field, field_validator

from ..base import Settings
from ..paths import LocalPath, NameOrPath


class SandboxConfig(Settings):
    python: NameOrPath | None = None
    """The interpreter that runs model-written code; by default, the one that runs weightloop."""
    command: str | None = None
    """For a kernel that cannot confine: a command, such as `bwrap …`, that confines the arguments added to it."""
    readable: list[LocalPath] = Field(default_factory=list)
    """More files and folders that code may read and run, such as a toolchain in a home folder."""
    memory_mb: int = Field(default=2048, ge=64)
    """For all the processes of one run together."""
    disk_mb: int = Field(default=256, ge=1)
    """For all the files of one run together."""

    @field_validator("command")
    @classmethod
    def _is_a_command_line(cls, command: str | None) -> str | None:
        if command is not None and not shlex.split(command):
            raise ValueError("it is blank; name a command, or remove the key")
        return command
