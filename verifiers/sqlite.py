"""Confined queries on SQLite files, for the SQL verifier and the agent's SQL tool."""

import functools
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from . import sqlite_worker
from .base import InputError
from .workers import DeadlineError, WorkerPool

Row = tuple[Any, ...]

_workers = WorkerPool(sqlite_worker.__name__)


class QueryError(Exception):
    """The query is at fault: it is invalid, not allowed, too slow or too large."""


@dataclass(frozen=True)
class Rows:
    columns: tuple[str, ...]
    rows: list[Row]


async def run_query(database: str, sql: str, timeout: float) -> Rows:
    """Runs one SELECT for at most `timeout` seconds of processor time.

    Only `QueryError` blames the query. An unreadable database is an `InputError`, and a lost worker a `WorkerError`.
    """
    try:
        result = await _workers.call(database, sql, seconds=timeout)
    except DeadlineError as error:
        raise QueryError(f"the query was stopped: {error}") from None
    except (sqlite3.Error, OSError) as error:
        raise _unreadable(database, error) from None
    if isinstance(result, str):
        raise QueryError(result)
    return Rows(*result)


@functools.cache
def describe_schema(database: str) -> str:
    """One line a table or view, as `name(column, column)`. Names are quoted where a query must quote them."""
    listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    try:
        with closing(sqlite_worker.connect_read_only(database)) as connection:
            lines = []
            for (table,) in connection.execute(listing).fetchall():
                columns = connection.execute("SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 1", [table])
                lines.append(f"{_quoted(table)}({', '.join(_quoted(name) for (name,) in columns)})")
    except sqlite3.Error as error:
        raise _unreadable(database, error) from None
    return "\n".join(lines)


def end_idle_workers() -> None:
    _workers.close()


@functools.cache
def _quoted(name: str) -> str:
    if name.isidentifier():
        # SQLite allows many of its keywords as names, so it is asked rather than a list.
        with closing(sqlite3.connect(":memory:")) as connection:
            try:
                if connection.execute(f'SELECT {name} FROM (SELECT 7 AS "{name}")').fetchone() == (7,):
                    return name
            except sqlite3.OperationalError:
                pass
    return '"' + name.replace('"', '""') + '"'


def _unreadable(database: str, error: Exception) -> InputError:
    return InputError(f"{database}: cannot be read ({error}). Name a SQLite file that nothing is writing to.")
