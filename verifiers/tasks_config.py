"""Settings for where the tasks come from."""

from typing import Self

from pydantic import Field, model_validator

from .base import Settings
from .paths import LocalPath


class TasksConfig(Settings):
    path: LocalPath
    """A JSONL or JSON file."""
    prompt_column: str | None = None
    answer_column: str | None = None
    group_column: str | None = None
    databases: LocalPath | None = None
    """The folder of Spider's databases. By default, `database/` beside the file."""
    limit: int | None = Field(default=None, ge=1)
    """Keep at most this many tasks: whole groups, chosen by a hash of their content."""
    gate_share: float = Field(default=0.2, ge=0, le=1)
    test_share: float = Field(default=0.2, ge=0, le=1)

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.gate_share + self.test_share > 1:
            raise ValueError("gate_share and test_share add up to more than 1; lower one of them")
        return self
