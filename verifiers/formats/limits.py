"""How large and how deeply nested a source of tasks may be."""

from collections.abc import Callable, Iterable
from typing import Any

from ..base import InputError

MAX_BYTES = 1 << 30
MAX_ROWS = 10_000_000
MAX_NESTING = 100
MAX_GZIP_RATIO = 500
"""Even rows that share a long system prompt pack far less tightly. Applies past the first 64 MiB."""
_ANY_RATIO_BYTES = 1 << 26

Record = dict[str, Any]


def require_size(source: object, size: int, gzipped: int | None = None) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source}: the data is larger than {MAX_BYTES >> 30} GiB, unpacked. Use a part of it.")
    if gzipped and size > max(_ANY_RATIO_BYTES, MAX_GZIP_RATIO * gzipped):
        raise InputError(
            f"{source}: the file unpacks to more than {MAX_GZIP_RATIO} times its size. Unpack it if you trust it."
        )


def require_rows(source: object, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{source}: there are more than {MAX_ROWS:,} rows. Use a part of them.")


def require_shallow(origin: object, root: Any, children: Callable[[Any], Iterable[Any]]) -> None:
    """`children` gives those parts of a node that are nested themselves."""
    level = [root]
    for _ in range(MAX_NESTING):
        if not (level := [child for node in level for child in children(node)]):
            return
    raise too_deep(origin)


def too_deep(origin: object) -> InputError:
    return InputError(f"{origin}: the row is nested more than {MAX_NESTING} levels deep. Flatten it.")
