"""Continuous batching across episodes and turns, with batches that do not depend on timing."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from typing import Any

import torch

from ..engine import Completion, Continuation, Generate, Request, check_fit
from ..episode import version_of
from ..model.adapter import Adapter
from ..model.loading import default_pack_tokens
from ..model.packing import Targets, score
from ..model.shape import cache_bytes_per_token
from .cache import unshared
from .runners import choose_runner
from .sampling import MAX_ROWS, Decode, Row
from .weights import AdaptedWeights, free_memory

_CPU_CACHE_BYTES = 1 << 29
# New rows join once the batch has shrunk to this share, so that their prompts are computed together.
_REFILL_SHARE = 0.75


class EmbeddedEngine:
    """Takes over `model`, which must come from `ModelSource.load`."""

    def __init__(self, model: Any, decode: Decode, cache_tokens: int | None = None, merge: bool | None = None) -> None:
        self._model = model
        self._decode = decode
        self._weights = AdaptedWeights(model, merge)
        self._pack_tokens = default_pack_tokens(model.device)
        self._capacity = cache_tokens or _affordable_cache_tokens(model)
        self._runner = choose_runner(model, self._weights, self._capacity)
        self._sessions = 0
        self._waiting: list[Row] = []
        self._running: list[Row] = []
        self._pump: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()

    @property
    def context_length(self) -> int:
        config = self._model.config.get_text_config()
        return min(getattr(config, "max_position_embeddings", self._capacity), self._capacity)

    @contextmanager
    def session(self) -> Iterator[Generate]:
        resumed = False

        async def generate(request: Request) -> Completion:
            nonlocal resumed
            check_fit(len(request.prompt), request.max_tokens, self.context_length)
            row = Row(request, self._decode, resumed)
            resumed = True
            self._waiting.append(row)
            self._changed.set()
            if self._pump is None or self._pump.done():
                self._changed = asyncio.Event()  # An event belongs to the loop that first waits on it.
                self._pump = asyncio.create_task(self._run())
            return await row.result

        self._sessions += 1
        try:
            yield generate
        finally:
            self._sessions -= 1
            if not self._sessions and not self._running:
                # Cached keys differ in their last bits with the batch that made them, and a resumed run has none.
                self._runner.forget()
            self._changed.set()

    async def score(self, continuations: Sequence[Continuation], adapter: Adapter | None) -> list[list[float]]:
        while self._pump is not None and not self._pump.done():
            await asyncio.wait([self._pump])  # Running rows need their weights to stay.
        self._switch(adapter)
        sequences = [Targets(item.whole, item.positions) for item in continuations]
        return score(self._model, sequences, self._pack_tokens)

    def paused(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def _switch(self, adapter: Adapter | None) -> None:
        if self._weights.switch(adapter):
            self._runner.forget()

    async def _run(self) -> None:
        try:
            refill_at = 0.0
            while self._waiting or self._running:
                if len(self._running) <= refill_at:
                    await self._wait_for_sessions()
                    self._admit()
                    refill_at = _REFILL_SHARE * len(self._running)
                self._drop_finished()
                if self._running:
                    with torch.no_grad():
                        self._runner.advance(self._running)
                    self._drop_finished()
                await asyncio.sleep(0)
        except BaseException as error:
            self._runner.forget()  # A step that was cut short leaves slots without keys.
            rows, self._waiting, self._running = self._waiting + self._running, [], []
            for row in rows:
                if not isinstance(error, Exception):
                    row.result.cancel()
                elif not row.result.done():
                    row.result.set_exception(error)
            if not isinstance(error, Exception):
                raise

    def _drop_finished(self) -> None:
        for row in self._running:
            if row.result.done():
                self._runner.release(row)
        self._running = [row for row in self._running if not row.result.done()]

    async def _wait_for_sessions(self) -> None:
        """Tools run while the batch decodes; here the slowest is awaited, so its speed cannot change a batch."""
        while len(self._waiting) + len(self._running) < self._sessions:
            self._changed.clear()
            await self._changed.wait()

    def _admit(self) -> None:
        # Later turns go first, while their keys are still cached; sorting brings shared prefixes together.
        waiting = sorted(
            (row for row in self._waiting if not row.result.done()),
            key=lambda row: (_kind(row), not row.resumed, row.tokens, row.request.seed),
        )
        self._waiting = waiting
        if not waiting:
            return
        first = (self._running or waiting)[0]
        self._switch(first.request.adapter)
        reserved = reserved_slots(self._running)
        previous: list[int] = []
        self._waiting = []
        for row in waiting:
            if len(self._running) < MAX_ROWS and _kind(row) == _kind(first):
                needed = row.request.max_tokens + unshared(previous, row.tokens)
                if reserved + needed <= self._capacity:
                    reserved += needed
                    previous = row.tokens
                    self._running.append(row)
                    continue
            self._waiting.append(row)


def reserved_slots(rows: Sequence[Row]) -> int:
    """Every row reserves room for its longest outcome, so none is ever pre-empted."""
    prompts = sorted(list(row.request.prompt) for row in rows)
    return sum(map(unshared, [[], *prompts], prompts)) + sum(row.request.max_tokens for row in rows)


def _kind(row: Row) -> tuple[str, float]:
    """What all rows of a batch have in common."""
    return version_of(row.request.adapter), row.request.temperature


def _affordable_cache_tokens(model: Any) -> int:
    # A fixed size on a CPU keeps batches, and so results, the same whatever else the machine is doing.
    on_cpu = model.device.type == "cpu"
    budget = max(_CPU_CACHE_BYTES, model.get_memory_footprint()) if on_cpu else free_memory(model.device) // 4
    return min(budget // cache_bytes_per_token(model.config, model.dtype), 1 << 22)
