"""PostgreSQL servers. The pool of workers is the pool of connections, and only they import the driver."""

import re

from ..base import InputError
from ..workers import SilenceError, WorkerPool
from .address import split_login, without_secrets
from .results import QueryError, Rows, Table

_SCHEMA_SECONDS = 60.0

workers = WorkerPool(f"{__package__}.postgres_worker")


async def run_query(url: str, sql: str, timeout: float) -> Rows:
    _check(url)
    try:
        return await workers.call(url, sql, timeout, seconds=_worker_seconds(timeout))
    except SilenceError:
        pass
    # Some of the server's functions never look at the clock. The query is to blame only if the server still answers.
    try:
        await workers.call(url, "SELECT 1", timeout, seconds=_worker_seconds(timeout))
    except (SilenceError, QueryError):
        raise unreachable(url, "it does not answer") from None
    raise too_slow(timeout)


def read_tables(url: str) -> list[Table]:
    _check(url)
    try:
        return workers.call_blocking(url, None, _SCHEMA_SECONDS, seconds=_SCHEMA_SECONDS)
    except (SilenceError, QueryError) as error:
        raise unreachable(url, f"its tables cannot be listed: {error}") from None


def unreachable(url: str, cause: str) -> InputError:
    return InputError(
        f"{without_secrets(url)}: cannot be read ({cause}). "
        "Check the server and the URL. A password may come from PGPASSWORD or ~/.pgpass."
    )


def too_slow(timeout: float) -> QueryError:
    return QueryError(f"the query was stopped: it ran for more than {timeout:g} s")


def _worker_seconds(timeout: float) -> float:
    """Connecting and decoding the largest result are our work, and must fit however short the timeout."""
    return timeout + 10


def _check(url: str) -> None:
    if not url.startswith(("postgresql://", "postgres://")):
        raise InputError(f"{without_secrets(url)}: a database is a SQLite file's path or a postgresql:// URL.")
    # The driver would take part of such a password for the host, and name it in its message.
    if re.search(r"[@/]", split_login(url)[0]):
        raise InputError(f"{without_secrets(url)}: write @ as %40 and / as %2F in the user's name and password.")
