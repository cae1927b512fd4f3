"""The process that talks to PostgreSQL: each query in a read-only transaction that is rolled back."""

import math
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus

from ..worker_loop import serve
from .postgres import too_slow, unreachable
from .postgres_guard import check_names, check_text
from .postgres_values import adapters, plain
from .results import TOO_LARGE, QueryError, Rows, Table, bounded

MAX_CONNECTIONS = 4
_CONNECT_SECONDS = 10
_GRACE_SECONDS = 5

# Local settings, unlike a session's, also hold behind a transaction pooler. Scans are serial and start at the top,
# so that results repeat. Compiling a query cannot be interrupted.
_BEGIN = """
    BEGIN READ ONLY;
    SET LOCAL statement_timeout = {milliseconds}; SET LOCAL lock_timeout = {lock_milliseconds};
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL synchronize_seqscans = off; SET LOCAL jit = off;
    SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 1;
"""
# Row security would silently hide rows that the superuser sees. Turned off, it is an error instead.
_STEP_DOWN = "SET LOCAL temp_file_limit = '1GB'; SET LOCAL row_security = off; SET LOCAL ROLE pg_read_all_data"
_TABLES = """
    SELECT c.oid::regclass::text,
        ARRAY(SELECT ARRAY[quote_ident(attname), format_type(atttypid, atttypmod)] FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND has_column_privilege(c.oid, attnum, 'SELECT')
            ORDER BY attnum),
        ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint
            WHERE conrelid = c.oid AND contype IN ('p', 'f') ORDER BY contype DESC, conname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND relname !~ '^_?pg_'
        AND nspname !~ '^pg_' AND nspname <> 'information_schema' AND has_schema_privilege(n.oid, 'USAGE')
    ORDER BY nspname, relname
"""
# The connection, login, recovery conflicts, full disks, others' locks, shutdown, input and output, and corruption.
_SERVER_FAULTS = ("080", "28", "40", "53000", "53100", "53300", "55P03", "57", "58", "F0", "HV", "XX001", "XX002")

_connections: dict[str, psycopg.Connection] = {}


def execute(url: str, sql: str | None, timeout: float) -> Rows | list[Table]:
    """The query's result or, with no query, the tables."""
    check_text(sql or "")
    try:
        with _transaction(url, timeout) as connection:
            if sql is None:
                tables = connection.execute(_TABLES)
                return [Table(name, dict(columns), keys) for name, columns, keys in tables if columns]
            check_names(connection, sql)
            return _select(connection, sql, timeout)
    except psycopg.Error as error:
        raise unreachable(url, _message(error)) from None
    finally:
        signal.alarm(0)


def _select(connection: psycopg.Connection, sql: str, timeout: float) -> Rows:
    started = time.monotonic()
    try:
        _check_is_select(connection, sql)
        with connection.cursor() as cursor:
            stream = cursor.stream(sql.encode())
            try:
                rows = bounded(tuple(map(plain, row)) for row in stream)
            finally:
                stream.close()  # pyright: ignore[reportAttributeAccessIssue]
            if rows and not rows[0]:
                raise QueryError("the query selects no column")
            return Rows(tuple(column.name for column in cursor.description or ()), rows)
    except (MemoryError, RecursionError, ValueError):  # from decoding, which also limits an integer's digits
        raise QueryError(f"{TOO_LARGE}, or has a value that is too long or too deeply nested") from None
    except psycopg.Error as error:
        if isinstance(error, psycopg.errors.QueryCanceled) and time.monotonic() - started >= timeout:
            raise too_slow(timeout) from None
        if error.sqlstate and not error.sqlstate.startswith(_SERVER_FAULTS):
            raise QueryError(_message(error)) from None
        if not error.sqlstate and "memory" in str(error):
            raise QueryError(TOO_LARGE) from None
        raise


def _check_is_select(connection: psycopg.Connection, sql: str) -> None:
    """The server parses it as a cursor's query, which is one SELECT with no INTO and no WITH that writes."""
    parsed = connection.pgconn.prepare(b"", b"DECLARE answer CURSOR FOR " + sql.encode())
    if parsed.status == ExecStatus.COMMAND_OK:
        return
    error = psycopg.errors.error_from_result(parsed)
    if isinstance(error, psycopg.errors.SyntaxError | psycopg.errors.FeatureNotSupported):
        raise QueryError(f"{_message(error)} (only one SELECT is allowed)")
    raise error


@contextmanager
def _transaction(url: str, timeout: float) -> Iterator[psycopg.Connection]:
    connection = _connections.pop(url, None)
    if connection:
        try:
            _begin(connection, timeout)
        except psycopg.Error:  # the server has dropped it since its last use
            connection.close()
    if not connection or connection.closed:
        signal.alarm(0)
        _begin(connection := _connect(url), timeout)
    try:
        yield connection
    finally:
        _put_back(url, connection)


def _begin(connection: psycopg.Connection, timeout: float) -> None:
    signal.alarm(math.ceil(timeout) + _GRACE_SECONDS)
    milliseconds = math.ceil(timeout * 1000)
    # Waiting for another's lock is not the query's fault, so that limit has to be met first.
    script = _BEGIN.format(milliseconds=milliseconds, lock_milliseconds=math.ceil(milliseconds / 2))
    is_superuser = connection.info.parameter_status("is_superuser") == "on"
    connection.execute((script + _STEP_DOWN * is_superuser).encode())


def _put_back(url: str, connection: psycopg.Connection) -> None:
    with suppress(psycopg.Error):
        connection.rollback()
        connection.execute("DISCARD ALL")  # a view may have left a lock or a setting that outlives the transaction
        if connection.info.transaction_status == TransactionStatus.IDLE:
            _connections[url] = connection
    if url not in _connections:
        connection.close()
    if len(_connections) > MAX_CONNECTIONS:
        _connections.pop(next(iter(_connections))).close()


def _connect(url: str) -> psycopg.Connection:
    try:
        conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # the driver's message would quote the password
        raise unreachable(url, "the URL is malformed: check its parameters, and write % as %25") from None
    return psycopg.connect(url, autocommit=True, prepare_threshold=None, context=adapters(), client_encoding="UTF8")


def _message(error: psycopg.Error) -> str:
    return error.diag.message_primary or str(error).strip().partition("\n")[0]


if __name__ == "__main__":
    os.environ.setdefault("PGCONNECT_TIMEOUT", str(_CONNECT_SECONDS))
    os.environ.setdefault("PGAPPNAME", "weightloop")
    serve(execute)
