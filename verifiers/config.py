"""Settings for how answers are graded."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .base import Settings
from .paths import LocalPath


class VerifierConfig(Settings):
    kind: Literal["sql", "math"]
    expects: Literal["query", "result"] = "query"
    """For `sql`: whether the answer is a query, or states the gold query's result."""
    match: Literal["exact", "normalised", "f1"] = "normalised"
    """For `text`."""
    json_schema: dict[str, Any] | LocalPath | None = None
    """For `json`: a schema, or the file that holds one."""
    command: str | None = None
    """For `command`: a shell line that exits with 0 when the answer is right."""
    files: LocalPath | None = None
    """For `command`: the folder that it runs in a copy of."""
    answer_file: str = "answer"
    """For `command`: where in that copy the answer is written."""
    timeout: float = Field(default=5.0, gt=0, le=3600)
    """Seconds of processor time for one query or comparison. Waiting does not count."""

    @model_validator(mode="after")
    def _expects_is_for_sql(self) -> Self:
        if self.kind != "sql" and self.expects != "query":
            raise ValueError(f"`expects` applies only to the sql verifier; remove it for {self.kind}")
        return self
