"""Whether rows are a gold query's result."""

from collections import Counter
from collections.abc import Sequence

from .databases import Row
from .sql_gold import Gold, Stretch

MAX_COLUMN_TRIALS = 10_000
"""Matching columns is exponential at worst, though only for contrived tables."""


def rows_difference(gold: Gold, rows: list[Row]) -> str | None:
    """How the rows differ from the gold's, or None when they match under some order of columns."""
    if len(rows) != gold.length:
        return f"the result has {len(rows)} rows, not {gold.length}"
    if len(rows[0]) != gold.width:
        return f"the result has {len(rows[0])} columns, not {gold.width}"
    if _fits_in_some_column_order(gold.stretches, rows):
        return None
    unordered = Stretch(gold.length, [row for stretch in gold.stretches for row in stretch.choices])
    if len(gold.stretches) > 1 and _fits_in_some_column_order([unordered], rows):
        return "the rows are in the wrong order"
    return "the values differ from the gold query's"


def _fits_in_some_column_order(stretches: list[Stretch], rows: list[Row]) -> bool:
    width = len(rows[0])
    if _fits(stretches, rows, range(width)):
        return True
    columns = list(zip(*rows, strict=True))
    partial_orders: list[tuple[int, ...]] = [()]
    for _ in range(MAX_COLUMN_TRIALS):
        if not partial_orders:
            break
        order = partial_orders.pop()
        if _fits(stretches, rows, order):
            if len(order) == width:
                return True
            # Equal columns are interchangeable, so only one of them is tried.
            unused = {columns[index]: index for index in range(width) if index not in order}
            partial_orders += [(*order, index) for index in unused.values()]
    return False


def _fits(stretches: list[Stretch], rows: list[Row], order: Sequence[int]) -> bool:
    """Whether the columns named by `order` can be the gold's first columns."""
    start = 0
    for stretch in stretches:
        given = Counter(tuple(row[index] for index in order) for row in rows[start : start + stretch.length])
        if not given <= Counter(row[: len(order)] for row in stretch.choices):
            return False
        start += stretch.length
    return True
