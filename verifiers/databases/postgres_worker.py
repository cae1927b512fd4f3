"""The process that talks to PostgreSQL. Its memory limit bounds what a single value can cost."""

import os
import time
from contextlib import closing, suppress

import psycopg

from ..worker_loop import serve
from .postgres import unreachable
from .postgres_guard import check_names, check_text
from .postgres_load import processor_share
from .postgres_session import connect, transaction
from .postgres_values import plain
from .results import TOO_LARGE, QueryError, Rows, Table, bounded

_CONNECT_SECONDS = 10
_LONGEST_STRETCH = 40
"""Of the timeout, on a busy server."""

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


class _OutOfTime(Exception):
    """By the clock."""


def execute(url: str, sql: str | None, timeout: float) -> Rows | list[Table]:
    """The query's result or, with no query, the tables."""
    check_text(sql or "")
    try:
        if sql is not None:
            return _select_patiently(url, sql, timeout)
        with transaction(url, timeout) as connection:
            tables = connection.execute(_TABLES)
            return [Table(name, dict(columns), keys) for name, columns, keys in tables if columns]
    except psycopg.Error as error:
        raise unreachable(url, _message(error)) from None


def _select_patiently(url: str, sql: str, timeout: float) -> Rows:
    """A query that ran out of time on a busy server runs again, for long enough to get its due of a processor."""
    allowed = timeout
    while allowed <= _LONGEST_STRETCH * timeout:
        with suppress(_OutOfTime), transaction(url, allowed) as connection:
            return _select(url, connection, sql, allowed)
        with transaction(url, _CONNECT_SECONDS) as connection:
            share = processor_share(connection)
        if allowed * share >= 0.85 * timeout:  # even an idle server's share is a little under 1
            raise _too_slow(timeout)
        allowed = 1.5 * timeout / max(share, 1e-6)
    raise unreachable(url, "the server is too busy to tell whether a query is slow")


def _too_slow(seconds: float) -> QueryError:
    return QueryError(f"the query was stopped: it ran for more than {seconds:g} s")


def _select(url: str, connection: psycopg.Connection, sql: str, timeout: float) -> Rows:
    started = time.monotonic()
    try:
        check_names(connection, sql)
        _check_is_select(connection, sql)
        with connection.cursor() as cursor, closing(cursor.stream(sql.encode())) as stream:  # pyright: ignore[reportArgumentType]
            rows = bounded(tuple(map(plain, row)) for row in stream)
            if rows and not rows[0]:
                raise QueryError("the query selects no column")
            return Rows(tuple(column.name for column in cursor.description or ()), rows)
    except (MemoryError, RecursionError, ValueError):  # from decoding, which also limits an integer's digits
        raise QueryError(f"{TOO_LARGE}, or has a value that is too long or too deeply nested") from None
    except psycopg.Error as error:
        is_late = time.monotonic() - started >= timeout
        if is_late and connection.broken:  # the server may still be at work on it, so it gets no second try
            connect(url).close()  # the query is to blame only if the server still answers
            raise _too_slow(timeout) from None
        if is_late and isinstance(error, psycopg.errors.QueryCanceled):
            raise _OutOfTime from None
        if error.sqlstate and not error.sqlstate.startswith(_SERVER_FAULTS):
            raise QueryError(_message(error)) from None
        if not error.sqlstate and "memory" in str(error):
            raise QueryError(TOO_LARGE) from None
        raise


def _check_is_select(connection: psycopg.Connection, sql: str) -> None:
    """The server must accept it as a cursor's query, which is one SELECT with no INTO and no WITH that writes."""
    try:
        connection.execute(b"DECLARE answer CURSOR FOR " + sql.encode(), binary=True)  # binary takes one statement only
    except (psycopg.errors.SyntaxError, psycopg.errors.FeatureNotSupported) as error:
        raise QueryError(f"{_message(error)} (only one SELECT is allowed)") from None


def _message(error: psycopg.Error) -> str:
    return error.diag.message_primary or str(error).strip().partition("\n")[0]


if __name__ == "__main__":
    os.environ.setdefault("PGCONNECT_TIMEOUT", str(_CONNECT_SECONDS))
    os.environ.setdefault("PGAPPNAME", "weightloop")
    serve(execute)
