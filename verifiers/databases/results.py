"""What any database gives back, and how much of it."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

MAX_ROWS = 50_000
MAX_RESULT_BYTES = 32 << 20
SIGNIFICANT_DIGITS = 10
TOO_LARGE = f"the result is larger than {MAX_ROWS:,} rows or {MAX_RESULT_BYTES >> 20} MiB"

Row = tuple[Any, ...]
"""Of numbers, text, bytes and None."""


class QueryError(Exception):
    """The query is at fault: it is invalid, not allowed, too slow or too large."""


@dataclass(frozen=True)
class Rows:
    columns: tuple[str, ...]
    rows: list[Row]


@dataclass(frozen=True)
class Table:
    """A table or view. Names are quoted where a query must quote them."""

    name: str
    columns: dict[str, str]
    """Each column's type."""
    keys: list[str]
    """Primary and foreign keys, as SQL declares them."""


def bounded(rows: Iterable[Row]) -> list[Row]:
    kept, size = [], 0
    for row in rows:
        kept.append(row)
        size += sum(map(sys.getsizeof, row))
        if len(kept) > MAX_ROWS or size > MAX_RESULT_BYTES:
            raise QueryError(TOO_LARGE)
    return kept


def comparable(value: object) -> object:
    """Rounds away the error that depends on the order in which floats were added."""
    if isinstance(value, float) and not value.is_integer():
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return value
