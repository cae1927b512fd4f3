"""Settings for where the tasks come from and how answers are graded."""

from typing import Literal, Self

from pydantic import Field, model_validator

from .base import Settings


class TasksConfig(Settings):
    path: str
    """A JSONL or JSON file."""
    prompt_column: str | None = None
    answer_column: str | None = None
    group_column: str | None = None
    databases: str | None = None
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


class VerifierConfig(Settings):
    kind: Literal["sql", "math"]
    expects: Literal["query", "result"] = "query"
    """For `sql`: whether the answer is a query, or states the gold query's result."""
    timeout: float = Field(default=5.0, gt=0, le=3600)
    """Seconds of processor time for one query or comparison. Waiting does not count."""

    @model_validator(mode="after")
    def _expects_is_for_sql(self) -> Self:
        if self.kind != "sql" and self.expects != "query":
            raise ValueError(f"`expects` applies only to the sql verifier; remove it for {self.kind}")
        return self
