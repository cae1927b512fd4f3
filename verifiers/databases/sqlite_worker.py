"""The process in which queries run: one read-only connection a database, on which only reading is allowed."""

import functools
import sqlite3
from pathlib import Path

from ..worker_loop import serve
from .results import MAX_RESULT_BYTES, QueryError, Rows, bounded
from .sqlite import connect_read_only

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_REFUSALS = {sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY}
_QUERY_FAULTS = {sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH}


def execute(database: str, sql: str) -> Rows:
    file = Path(database).stat()
    cursor = _confined_connection(database, (file.st_ino, file.st_mtime_ns)).cursor()
    try:
        cursor.execute(sql)
        if cursor.description is None:
            raise QueryError("there is no query")
        return Rows(tuple(column[0] for column in cursor.description), bounded(cursor))
    except MemoryError:
        raise QueryError("the query needs too much memory") from None
    except UnicodeError:
        raise QueryError("the query is not valid Unicode") from None
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)  # Python's own checks carry no code
        if code in _REFUSALS:
            raise QueryError(f"{error}: only SELECT is allowed") from None
        if code & 0xFF in _QUERY_FAULTS:
            raise QueryError(str(error)) from None
        raise
    finally:
        cursor.close()


@functools.lru_cache(maxsize=64)
def _confined_connection(database: str, _file_version: object) -> sqlite3.Connection:
    connection = connect_read_only(database)
    connection.execute("PRAGMA temp_store = MEMORY")  # so that a huge sort meets the memory limit, not the disk
    connection.execute("SELECT count(*) FROM sqlite_master")  # a file that is no database fails here
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_RESULT_BYTES)
    connection.set_authorizer(_authorize)
    return connection


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    allowed = (
        action in _READING
        or (action == sqlite3.SQLITE_FUNCTION and second not in _UNSAFE_FUNCTIONS)
        # SQLite asks for these two itself when it opens json_each or a full-text table. Neither changes anything.
        or (action == sqlite3.SQLITE_UPDATE and first == "sqlite_master")
        or (action == sqlite3.SQLITE_PRAGMA and first == "data_version")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


if __name__ == "__main__":
    serve(execute)
