"""Waiting for work that may never end, without holding up the event loop or the program's exit."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar
from weakref import WeakKeyDictionary

Item = TypeVar("Item")
Result = TypeVar("Result")


class Slots:
    """A semaphore for each event loop, since a verifier outlives any one."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()

    def one(self) -> asyncio.Semaphore:
        return self._semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self._count))


def in_thread(work: Callable[[], Result]) -> Future[Result]:
    """Unlike an executor's threads, this one is not waited for at exit."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def map_bounded(work: Callable[[Item], Awaitable[Result]], items: Iterable[Item], at_once: int) -> list[Result]:
    """In order. A coroutine for each of a million items would cost more than most of the work."""
    numbered = enumerate(items)
    results: dict[int, Result] = {}

    async def drain() -> None:
        for number, item in numbered:
            results[number] = await work(item)

    workers = [asyncio.create_task(drain()) for _ in range(at_once)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [results[number] for number in range(len(results))]
