"""SQLite files."""

import functools
import itertools
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from ..base import InputError
from ..workers import WorkerPool
from .results import Rows, Table

workers = WorkerPool(f"{__package__}.sqlite_worker")


async def run_query(database: str, sql: str, timeout: float) -> Rows:
    try:
        return await workers.call(database, sql, seconds=timeout)
    except (sqlite3.Error, OSError) as error:
        raise _unreadable(database, error) from None


def connect_read_only(database: str) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{Path(database).absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)
    connection.text_factory = functools.partial(str, encoding="utf-8", errors="replace")
    return connection


def read_tables(database: str) -> list[Table]:
    listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    try:
        with closing(connect_read_only(database)) as connection:
            return [_table(connection, name) for (name,) in connection.execute(listing).fetchall()]
    except sqlite3.Error as error:
        raise _unreadable(database, error) from None


def _table(connection: sqlite3.Connection, name: str) -> Table:
    columns = connection.execute(
        "SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden != 1", [name]
    ).fetchall()
    primary = [column for column, _, place in sorted(columns, key=lambda column: column[2]) if place]
    keys = [f"PRIMARY KEY {_listed(primary)}"] if primary else []
    links = connection.execute(
        'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq', [name]
    )
    for (_, target), pairs in itertools.groupby(links, key=lambda link: link[:2]):
        own, theirs = zip(*(pair[2:] for pair in pairs), strict=True)
        keys.append(f"FOREIGN KEY {_listed(own)} REFERENCES {_quoted(target)}{_listed(theirs) if all(theirs) else ''}")
    return Table(_quoted(name), {_quoted(column): kind for column, kind, _ in columns}, keys)


def _listed(names: Iterable[str]) -> str:
    return f"({', '.join(map(_quoted, names))})"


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
