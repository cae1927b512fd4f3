"""The embedded engine for serving: rows join as they come, and the model computes on a thread of its own."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from queue import SimpleQueue
from threading import Thread
from typing import Any

import torch

from ..engine import Completion, Continuation, Generate, Request, check_fit
from ..episode import version_of
from ..model.adapter import Adapter
from .cache import unshared
from .engine import EmbeddedEngine, reserved_slots
from .sampling import MAX_ROWS, Decode, Row


class _LiveRow(Row):
    """Its `result` belongs to the engine's thread, and nothing waits on it. The caller waits on `answer`."""

    def __init__(self, request: Request, decode: Decode) -> None:
        loop = asyncio.get_running_loop()
        self._call_soon = loop.call_soon_threadsafe
        on_tokens = partial(self._tell, request.on_tokens) if request.on_tokens else None
        super().__init__(replace(request, on_tokens=on_tokens), decode, resumed=False)
        self.answer: asyncio.Future[Completion] = loop.create_future()
        self.version = version_of(request.adapter)

    def append(self, token: int, logprob: float) -> None:
        if self.answer.done():  # The caller has gone.
            self.result.cancel()
            return
        super().append(token, logprob)
        if self.result.done():
            self._tell(self.answer.set_result, self.result.result())

    def fail(self, error: Exception) -> None:
        self.result.cancel()
        self._tell(self.answer.set_exception, error)

    def _tell(self, listener: Callable[[Any], None], news: object) -> None:
        self._call_soon(lambda: None if self.answer.done() else listener(news))


class LiveEngine(EmbeddedEngine):
    """Made by `open_live`. Its batches depend on timing, so it is not for training."""

    def __init__(self, model: Any, decode: Decode, cache_tokens: int | None = None) -> None:
        super().__init__(model, decode, cache_tokens)
        self._arrivals: SimpleQueue[_LiveRow | None] = SimpleQueue()
        self._queue: deque[_LiveRow] = deque()
        self._batch: list[_LiveRow] = []
        self._closed = False

    @contextmanager
    def session(self) -> Iterator[Generate]:
        yield self._generate

    async def score(self, continuations: Sequence[Continuation], adapter: Adapter | None) -> list[list[float]]:
        raise RuntimeError("An engine that serves only samples.")

    def close(self) -> None:
        self._closed = True
        self._arrivals.put(None)

    def work(self) -> None:
        """Runs until the engine is closed."""
        with torch.no_grad():
            while self._receive():
                try:
                    self._fill_batch()
                    if self._batch:
                        self._runner.advance(self._batch)
                except Exception as error:
                    self._runner.forget()  # A step that was cut short leaves slots without keys.
                    for row in self._batch:
                        row.fail(error)
                    self._batch = []
                for row in self._batch:
                    if row.result.done():
                        self._runner.release(row)
                self._batch = [row for row in self._batch if not row.result.done()]
        for row in (*self._batch, *self._queue):
            row.fail(RuntimeError("The engine was closed."))

    async def _generate(self, request: Request) -> Completion:
        if self._closed:
            raise RuntimeError("The engine was closed.")
        check_fit(len(request.prompt), request.max_tokens, self.context_length)
        row = _LiveRow(request, self._decode)
        self._arrivals.put(row)
        return await row.answer

    def _receive(self) -> bool:
        """Waits only while there is nothing to do."""
        while not (self._arrivals.empty() and (self._batch or self._queue)):
            if (row := self._arrivals.get()) is None:
                return False
            self._queue.append(row)
        return True

    def _fill_batch(self) -> None:
        """Once a row of another version waits, no later row joins the batch, so every version gets its turn."""
        self._queue = deque(row for row in self._queue if not row.answer.done())
        if not self._queue:
            return
        first = (self._batch or self._queue)[0]
        same = [*(takewhile if self._batch else filter)(lambda row: row.version == first.version, self._queue)]
        if not same:
            return
        reserved = reserved_slots(self._batch)
        previous: list[int] = []
        for row in same[: MAX_ROWS - len(self._batch)]:
            reserved += row.request.max_tokens + unshared(previous, row.tokens)
            if reserved > self._capacity:
                break
            previous = row.tokens
            self._queue.remove(row)
            self._batch.append(row)
        self._switch(first.request.adapter)


@asynccontextmanager
async def open_live(model: Any, decode: Decode, cache_tokens: int | None = None) -> AsyncIterator[LiveEngine]:
    """Takes over `model`, which must come from `ModelSource.load`."""
    engine = LiveEngine(model, decode, cache_tokens)
    thread = Thread(target=engine.work, name="weightloop-engine", daemon=True)
    thread.start()
    try:
        yield engine
    finally:
        engine.close()
        await asyncio.to_thread(thread.join)
