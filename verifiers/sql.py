"""The `sql` verifier: an answer is right when it gives what the gold query gives."""

import asyncio
import threading
from collections.abc import Callable

from .base import InputError
from .config import VerifierConfig
from .databases import QueryError, end_idle_workers, read_tables, run_query
from .sql_compare import rows_difference
from .sql_earned import unearned
from .sql_gold import Gold, comparable_rows, run_gold
from .sql_stated import state_result, stated_difference
from .sql_text import extract_query
from .task import Task, Verdict
from .text import NO_REFERENCE, UNFINISHED_THINKING, after_thinking
from .workers import WorkerError

MAX_CACHED_VALUES = 2_000_000
_INLINE_SIZE = 2_000
"""Comparing fewer values or characters than this costs less than handing them to a thread."""


class SqlVerifier:
    def __init__(self, config: VerifierConfig) -> None:
        self._config = config
        self._golds: dict[tuple[str, str], Gold | str] = {}
        self._cached_values = 0
        self._cache_lock = threading.Lock()

    async def __call__(self, task: Task, answer: str) -> Verdict:
        try:
            gold = await self._gold(task)
            if isinstance(gold, str):
                return Verdict(None, gold)
            final = after_thinking(answer)
            if final is None:
                return UNFINISHED_THINKING
            difference = await self._difference(task, gold, final)
        except QueryError as error:
            return Verdict(0.0, f"the query failed: {error}")
        except (InputError, WorkerError) as error:
            return Verdict(None, str(error))
        return Verdict(0.0, difference) if difference else Verdict(1.0, "matches the gold query's result")

    async def objection(self, task: Task) -> str | None:
        try:
            gold = await self._gold(task)
        except InputError as error:
            return str(error)
        return gold if isinstance(gold, str) else None

    async def model_answer(self, task: Task) -> str | None:
        if await self.objection(task):
            return None
        if self._config.expects == "query":
            return task.reference
        return state_result((await run_query(task.columns["database"], task.reference, self._config.timeout)).rows)

    def close(self) -> None:
        end_idle_workers()

    async def _difference(self, task: Task, gold: Gold, answer: str) -> str | None:
        if self._config.expects == "result":
            return await _compare(_size(gold) + len(answer), lambda: stated_difference(gold, answer))
        database, query = task.columns["database"], extract_query(answer)
        rows = (await run_query(database, query, self._config.timeout)).rows
        difference = await _compare(_size(gold) + len(rows), lambda: rows_difference(gold, comparable_rows(rows)))
        return difference or unearned(gold, task.reference, query, await asyncio.to_thread(read_tables, database))

    async def _gold(self, task: Task) -> Gold | str:
        """The gold query's result, or the objection to the task."""
        database = task.columns.get("database")
        if not database:
            return "the task names no database; add a `database` column with a SQLite path or a PostgreSQL URL"
        if not task.reference.strip():
            return NO_REFERENCE
        key = (database, task.reference)
        if cached := self._golds.get(key):
            return cached
        try:
            gold = await run_gold(database, task.reference, self._config.timeout)
            if gold.length == 0:
                gold = "the gold query returns no rows, so any empty result would match it"
        except QueryError as error:
            gold = f"the gold query failed: {error}"
        self._remember(key, gold)
        return gold

    def _remember(self, key: tuple[str, str], gold: Gold | str) -> None:
        with self._cache_lock:
            if key not in self._golds:
                self._golds[key] = gold
                self._cached_values += _size(gold)
            while self._cached_values > MAX_CACHED_VALUES:
                self._cached_values -= _size(self._golds.pop(next(iter(self._golds))))


def _size(gold: Gold | str) -> int:
    return 1 if isinstance(gold, str) else gold.width * sum(len(stretch.choices) for stretch in gold.stretches)


async def _compare(size: int, comparison: Callable[[], str | None]) -> str | None:
    return comparison() if size < _INLINE_SIZE else await asyncio.to_thread(comparison)
