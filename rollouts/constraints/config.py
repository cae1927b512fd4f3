"""The settings under `agent.constraints`."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from ...verifiers.base import Settings
from . import lark

_KINDS = ("json_schema", "regex", "grammar", "sql")


class ReadOnlySql(Settings):
    tables: dict[str, list[str] | None] | None = Field(default=None, min_length=1)
    """The allowed tables, each with its allowed columns or null for all. By default, the whole database."""

    @field_validator("tables", mode="before")
    @classmethod
    def _whole_tables(cls, tables: object) -> object:
        return dict.fromkeys(map(str, tables)) if isinstance(tables, list) else tables


class Constraint(Settings):
    json_schema: dict[str, Any] | None = None
    regex: str | None = None
    """The whole text must match."""
    grammar: str | None = None
    """In llguidance's dialect of Lark."""
    sql: ReadOnlySql | None = None
    """One SELECT on the task's database."""

    @field_validator("sql", mode="before")
    @classmethod
    def _whole_database(cls, sql: object) -> object:
        return {} if sql is True else sql

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_KINDS)}")
        if self.json_schema is not None:
            lark.require_valid_schema(self.json_schema)
        elif self.regex is not None:
            lark.require_valid(f"start: {lark.regex(self.regex)}", "the regex")
        elif self.grammar is not None:
            lark.require_valid(self.grammar, "the grammar")
        return self


class AnswerConstraint(Constraint):
    after: str | None = Field(default=None, min_length=1)
    """A marker, such as "Answer:". What comes before it is free."""


class Constraints(Settings):
    answer: AnswerConstraint | None = None
    tools: dict[str, Constraint] = Field(default_factory=dict)
    """By the tool's name."""

    def __bool__(self) -> bool:
        return bool(self.answer or self.tools)

    @property
    def need_database(self) -> bool:
        return any(part and part.sql is not None for part in (self.answer, *self.tools.values()))
