"""Confined queries on a task's database, for the SQL verifier and the agent's SQL tools."""

import functools
from types import ModuleType

from ..workers import DeadlineError
from . import postgres, sqlite
from .address import is_url
from .results import QueryError, Row, Rows, Table

__all__ = [
    "QueryError",
    "Row",
    "Rows",
    "Table",
    "describe_schema",
    "end_idle_workers",
    "read_tables",
    "run_query",
    "schema_heading",
]


async def run_query(database: str, sql: str, timeout: float) -> Rows:
    """Runs one SELECT for at most `timeout` seconds, not counting any wait for its turn.

    Only `QueryError` blames the query. A database that cannot be read or reached is an `InputError`, and a lost
    worker a `WorkerError`.
    """
    try:
        return await _backend(database).run_query(database, sql, timeout)
    except DeadlineError as error:
        raise QueryError(f"the query was stopped: {error}") from None


@functools.cache
def read_tables(database: str) -> list[Table]:
    return _backend(database).read_tables(database)


@functools.cache
def describe_schema(database: str) -> str:
    """One line a table or view, as `name(column, column)`."""
    lines = (f"{table.name}({', '.join(table.columns)})" for table in read_tables(database))
    return schema_heading(database) + "\n".join(lines)


def schema_heading(database: str) -> str:
    """A line that names the dialect, where it is not SQLite's."""
    return "-- This database is PostgreSQL: write its dialect of SQL.\n" if is_url(database) else ""


def end_idle_workers() -> None:
    """Closes their connections too."""
    sqlite.workers.close()
    postgres.workers.close()


def _backend(database: str) -> ModuleType:
    return postgres if is_url(database) else sqlite
