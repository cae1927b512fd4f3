"""Runs the user's code beside the event loop, on threads that are not waited for at exit."""

import asyncio
import ctypes
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from ...verifiers.background import in_thread
from ...verifiers.user_code import load_object
from .user_calls import UserCodeError, raised, timed_out


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.start()

    def run(self) -> None:
        for job in iter(self.jobs.get, None):
            job()

    def abandon(self) -> None:
        """A loop left spinning would slow every step of the engine, by holding the interpreter's lock."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(SystemExit))
        self.jobs.put(None)


@functools.cache
def _worker() -> _Worker:
    """One for the process, as a module is imported once and outlives any toolbox."""
    return _Worker()


class _UnjoinedExecutor(ThreadPoolExecutor):
    """For a coroutine's `asyncio.to_thread`, whose usual threads are waited for at exit."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return in_thread(lambda: fn(*args, **kwargs))


class UserThreads:
    """Plain functions take turns on one thread, and coroutines share one loop of their own, as they do in TRL."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._turn = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def call(self, name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Raises UserCodeError, or TimeoutError. Waiting for the thread does not count against the time."""
        if inspect.iscoroutinefunction(function):
            return await self._on_loop(name, lambda: function(**arguments))
        await self._turn.acquire()
        # Shielded, so that a cancelled caller gives up its thread only once that is free.
        value = await asyncio.shield(self._on_thread(name, lambda: function(**arguments), self._seconds))
        return await self._on_loop(name, lambda: value) if inspect.isawaitable(value) else value

    async def load(self, name: str) -> None:
        """Import the user's file on the thread, for however long that takes."""
        await self._turn.acquire()
        try:
            await asyncio.shield(self._on_thread(name, lambda: load_object(name), None))
        except UserCodeError as error:
            raise error.__cause__ or error from None

    def close(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _on_thread(self, name: str, function: Callable[[], Any], seconds: float | None) -> Any:
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def job() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(raised(error))

        worker = _worker()
        worker.jobs.put(job)
        try:
            return await self._within_time(name, outcome, seconds)
        finally:
            if not outcome.done():
                worker.abandon()
                _worker.cache_clear()
            self._turn.release()

    async def _on_loop(self, name: str, function: Callable[[], Awaitable[Any]]) -> Any:
        async def job() -> Any:
            try:
                return await function()
            except (Exception, SystemExit) as error:
                raise raised(error) from error

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._loop.set_default_executor(_UnjoinedExecutor())
            threading.Thread(target=_run_loop, args=[self._loop], daemon=True).start()
        return await self._within_time(name, asyncio.run_coroutine_threadsafe(job(), self._loop), self._seconds)

    async def _within_time(self, name: str, outcome: Future[Any], seconds: float | None) -> Any:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(outcome), seconds)
        except TimeoutError:
            if outcome.done() and not outcome.cancelled():  # It was our loop that was late.
                return outcome.result()
            raise timed_out(name, self._seconds) from None


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    loop.close()
