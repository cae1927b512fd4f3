"""Settings for where the tasks come from."""

import re
from pathlib import PurePath
from typing import Any, Self

from pydantic import ConfigDict, Field, PositiveFloat, field_serializer, model_validator

from .base import Settings
from .config import VerifierConfig
from .databases.address import without_secrets
from .paths import LocalPath

HUB = "hf:"


def default_name(path: str) -> str:
    """A file's name without its endings, or a data set's without its owner and split."""
    place = PurePath(path).parent if path.startswith(HUB) else PurePath(path)
    return re.sub(r"[^\w-]+", "-", place.name.partition(".")[0]) or "tasks"


class _Reading(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)  # A database's URL may hold a password.

    prompt_column: str | None = None
    answer_column: str | None = None
    group_column: str | None = None
    databases: LocalPath | None = None
    """The folder of Spider's databases. By default, `database/` beside the file."""
    database: LocalPath | None = Field(default=None, repr=False)
    """A SQLite file or a PostgreSQL URL, for rows that name none."""
    limit: int | None = Field(default=None, ge=1)
    """Keep at most this many tasks: whole groups, chosen by a hash of their content."""

    @field_serializer("database", when_used="json-unless-none")
    def _without_password(self, database: str) -> str:
        return without_secrets(database)


class SourceConfig(_Reading):
    path: LocalPath
    name: str = ""
    """In metrics. By default the file's name, or the data set's."""
    weight: PositiveFloat = 1.0
    """Its share of the tasks drawn for training is its share of the weights, whatever its size."""
    verifier: VerifierConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_path(cls, values: Any) -> Any:
        if isinstance(values, dict) and not values.get("name") and isinstance(path := values.get("path"), str):
            return values | {"name": default_name(path)}
        return values


class TasksConfig(_Reading):
    path: LocalPath | None = None
    """A task file, or a Hugging Face data set as `hf:OWNER/NAME[:CONFIG]/SPLIT`."""
    sources: list[SourceConfig] = Field(default_factory=list)
    """Several of those, in place of `path`. They inherit the column and database settings."""
    gate_share: float = Field(default=0.2, ge=0, le=1)
    test_share: float = Field(default=0.2, ge=0, le=1)

    @property
    def verifiers(self) -> dict[str, VerifierConfig]:
        return {source.name: source.verifier for source in self.sources if source.verifier}

    @property
    def weights(self) -> dict[str, float]:
        return {source.name: source.weight for source in self.each_source()}

    def each_source(self) -> list[SourceConfig]:
        """With inherited settings filled in. A lone file is one source with no name."""
        shared = {key: getattr(self, key) for key in _Reading.model_fields if key != "limit"}
        sources = self.sources or [SourceConfig.model_construct(path=self.path)]
        return [
            source.model_copy(update={key: value for key, value in shared.items() if getattr(source, key) is None})
            for source in sources
        ]

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.path is None and not self.sources:
            raise ValueError("`tasks.path` is missing. Add it to the config, or give it as tasks.path=FILE")
        if self.path is not None and self.sources:
            raise ValueError("give `path` or `sources`, not both; `path: null` removes an inherited one")
        names = [source.name for source in self.sources]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two sources are called `{repeated}`; give each its own `name`")
        return self

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.gate_share + self.test_share > 1:
            raise ValueError("gate_share and test_share add up to more than 1; lower one of them")
        return self
