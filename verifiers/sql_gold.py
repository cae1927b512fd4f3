"""Runs a gold query, and works out which other results are just as right."""

from collections import Counter
from dataclasses import dataclass

from .databases import QueryError, Row, run_query
from .databases.results import comparable
from .sql_text import OrderedQuery, top_level_order

TIE_LOOKAHEAD = 1000
"""How many rows past a LIMIT are searched for ties with the last row."""


@dataclass(frozen=True)
class Stretch:
    """`length` consecutive rows of a right result, drawn in any order from `choices`.

    An unordered result is one stretch, and an ordered one has a stretch for each run of ties. There are more
    choices than rows only where a LIMIT or OFFSET cuts through a tie.
    """

    length: int
    choices: list[Row]


@dataclass(frozen=True)
class Gold:
    width: int
    stretches: list[Stretch]

    @property
    def length(self) -> int:
        return sum(stretch.length for stretch in self.stretches)


def comparable_rows(rows: list[Row]) -> list[Row]:
    return [tuple(map(comparable, row)) for row in rows]


async def run_gold(database: str, sql: str, timeout: float) -> Gold:
    result = await run_query(database, sql, timeout)
    rows, width = comparable_rows(result.rows), len(result.columns)
    query = top_level_order(sql)
    if query is None or not rows:
        return Gold(width, [Stretch(len(rows), rows)])
    stretches = await _tied_stretches(database, query, rows, timeout)
    return Gold(width, stretches or [Stretch(1, [row]) for row in rows])


async def _tied_stretches(database: str, query: OrderedQuery, rows: list[Row], timeout: float) -> list[Stretch] | None:
    """None when the ties cannot be found, and then only the gold's own order is known to be right."""
    if query.offset is None:
        return None
    first, last = query.offset, query.offset + len(rows)

    async def with_ties_broken(direction: str) -> list[Row]:
        keys = "".join(f", {column + 1} {direction}" for column in range(len(rows[0])))
        sql = f"{query.without_limit}{keys} LIMIT {last + TIE_LOOKAHEAD}"
        return comparable_rows((await run_query(database, sql, timeout)).rows)

    try:
        rising, falling = await with_ties_broken("ASC"), await with_ties_broken("DESC")
    except QueryError:
        return None
    stretches = []
    for start, end in _runs_of_ties(rising, falling):
        own = rows[max(start - first, 0) : max(end - first, 0)]
        if own:
            # The union keeps the gold's own rows right where a tie runs on past the lookahead.
            choices = Counter(rising[start:end]) | Counter(falling[start:end]) | Counter(own)
            stretches.append(Stretch(len(own), list(choices.elements())))
    return stretches if sum(stretch.length for stretch in stretches) == len(rows) else None


def _runs_of_ties(rising: list[Row], falling: list[Row]) -> list[tuple[int, int]]:
    """With ties broken in opposite ways, two results have held the same rows exactly where a run of ties ends."""
    runs, start = [], 0
    surplus: dict[Row, int] = {}
    for end, (up, down) in enumerate(zip(rising, falling, strict=False), start=1):
        for row, change in ((up, 1), (down, -1)):
            surplus[row] = surplus.get(row, 0) + change
            if not surplus[row]:
                del surplus[row]
        if not surplus or end == len(rising):
            runs.append((start, end))
            start = end
    return runs
