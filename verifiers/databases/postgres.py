"""PostgreSQL servers. The pool of workers is the pool of connections, and only they import the driver."""

import re

from ..base import InputError
from ..workers import DeadlineError, WorkerPool
from .address import split_login, without_secrets
from .results import QueryError, Rows, Table

_SCHEMA_SECONDS = 60.0
_OWN_SECONDS = 10.0
"""Connecting and decoding the largest result are our work, and must fit however short the timeout."""

workers = WorkerPool(f"{__package__}.postgres_worker")


async def run_query(url: str, sql: str, timeout: float) -> Rows:
    _check(url)
    return await workers.call(url, sql, timeout, seconds=timeout + _OWN_SECONDS)


def read_tables(url: str) -> list[Table]:
    _check(url)
    try:
        return workers.call_blocking(url, None, _SCHEMA_SECONDS, seconds=_SCHEMA_SECONDS)
    except (DeadlineError, QueryError) as error:
        raise unreachable(url, f"its tables cannot be listed: {error}") from None


def unreachable(url: str, cause: str) -> InputError:
    return InputError(
        f"{without_secrets(url)}: cannot be read ({cause}). "
        "Check the server and the URL. A password may come from PGPASSWORD or ~/.pgpass."
    )


def _check(url: str) -> None:
    if not url.startswith(("postgresql://", "postgres://")):
        raise InputError(f"{without_secrets(url)}: a database is a SQLite file's path or a postgresql:// URL.")
    # The driver would take part of such a password for the host, and name it in its message.
    if re.search(r"[@/]", split_login(url)[0]):
        raise InputError(f"{without_secrets(url)}: write @ as %40 and / as %2F in the user's name and password.")
