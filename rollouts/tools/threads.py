"""Runs the user's code beside the event loop, on threads that are not waited for at exit."""

import asyncio
import ctypes
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from ...verifiers.background import in_thread


class UserCodeError(Exception):
    """The user's code raised what is this error's cause."""


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.start()

    def run(self) -> None:
        for job in iter(self.jobs.get, None):
            job()

    def interrupt(self) -> None:
        """A loop left spinning would slow every step of the engine, by holding the interpreter's lock."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(SystemExit))


class _UnjoinedExecutor(ThreadPoolExecutor):
    """For a coroutine's `asyncio.to_thread`, whose usual threads are waited for at exit."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return in_thread(lambda: fn(*args, **kwargs))


class UserThreads:
    """At most `count` plain functions run at once. Coroutines share one loop of their own, as they do in TRL."""

    def __init__(self, count: int, seconds: float) -> None:
        self._seconds = seconds
        self._slots = asyncio.Semaphore(count)
        self._idle: list[_Worker] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    async def call(self, name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Raises UserCodeError, or TimeoutError. Waiting for a thread does not count against the time."""
        if inspect.iscoroutinefunction(function):
            return await self._on_loop(name, lambda: function(**arguments))
        await self._slots.acquire()
        # Shielded, so that a cancelled caller gives up its thread only once that is free.
        value = await asyncio.shield(self._on_thread(name, lambda: function(**arguments)))
        return await self._on_loop(name, lambda: value) if inspect.isawaitable(value) else value

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().jobs.put(None)
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _on_thread(self, name: str, function: Callable[[], Any]) -> Any:
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def job() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(_wrapped(error))

        worker = self._idle.pop() if self._idle else _Worker()
        worker.jobs.put(job)
        try:
            return await self._within_time(name, outcome)
        finally:
            if hung := not outcome.done():
                worker.interrupt()
            if hung or self._closed:
                worker.jobs.put(None)
            else:
                self._idle.append(worker)
            self._slots.release()

    async def _on_loop(self, name: str, function: Callable[[], Awaitable[Any]]) -> Any:
        async def job() -> Any:
            try:
                return await function()
            except (Exception, SystemExit) as error:
                raise _wrapped(error) from error

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._loop.set_default_executor(_UnjoinedExecutor())
            threading.Thread(target=_run_loop, args=[self._loop], daemon=True).start()
        return await self._within_time(name, asyncio.run_coroutine_threadsafe(job(), self._loop))

    async def _within_time(self, name: str, outcome: Future[Any]) -> Any:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(outcome), self._seconds)
        except TimeoutError:
            if outcome.done() and not outcome.cancelled():  # It was our loop that was late.
                return outcome.result()
            raise TimeoutError(f"{name} did not return within {self._seconds:g} s (agent.tool_timeout)") from None


def _wrapped(error: BaseException) -> UserCodeError:
    wrapped = UserCodeError(f"{type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    loop.close()
