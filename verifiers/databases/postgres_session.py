"""A worker's connections, and the read-only transaction in which each query runs."""

import math
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .postgres import unreachable
from .postgres_values import adapters

MAX_CONNECTIONS = 4
GRACE_SECONDS = 5
"""How long past its own timeout the server may stay silent."""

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

_connections: dict[str, psycopg.Connection] = {}


@contextmanager
def transaction(url: str, timeout: float) -> Iterator[psycopg.Connection]:
    """It is always rolled back."""
    try:
        connection = _begun(url, timeout)
        try:
            yield connection
        finally:
            _put_back(url, connection)
    finally:
        signal.alarm(0)


def connect(url: str) -> psycopg.Connection:
    try:
        conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # the driver's message would quote the password
        raise unreachable(url, "the URL is malformed: check its parameters, and write % as %25") from None
    return psycopg.connect(url, autocommit=True, prepare_threshold=None, context=adapters(), client_encoding="UTF8")


def _begun(url: str, timeout: float) -> psycopg.Connection:
    if connection := _connections.pop(url, None):
        with suppress(psycopg.Error):  # the server or the network may have dropped it since its last use
            return _begin(connection, timeout)
        connection.close()
    return _begin(connect(url), timeout)


def _begin(connection: psycopg.Connection, timeout: float) -> psycopg.Connection:
    # Some of the server's functions never look at the clock, and a lost network says nothing at all.
    signal.signal(signal.SIGALRM, lambda *_: _hang_up(connection))
    signal.alarm(math.ceil(timeout) + GRACE_SECONDS)
    milliseconds = math.ceil(timeout * 1000)
    # Waiting for another's lock is not the query's fault, so that limit has to be met first.
    script = _BEGIN.format(milliseconds=milliseconds, lock_milliseconds=math.ceil(milliseconds / 2))
    is_superuser = connection.info.parameter_status("is_superuser") == "on"
    connection.execute((script + _STEP_DOWN * is_superuser).encode())
    return connection


def _hang_up(connection: psycopg.Connection) -> None:
    """Whatever is waiting for the server then fails."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as line:
        line.shutdown(socket.SHUT_RDWR)


def _put_back(url: str, connection: psycopg.Connection) -> None:
    try:
        connection.rollback()
        connection.execute("DISCARD ALL")  # a view may have left a lock that outlives the transaction
        _connections[url] = connection
    except psycopg.Error:
        connection.close()
    if len(_connections) > MAX_CONNECTIONS:
        _connections.pop(next(iter(_connections))).close()
