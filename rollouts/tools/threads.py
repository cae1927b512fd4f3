"""Runs the user's code beside the event loop, on threads that a hang cannot keep the process alive through."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

_Jobs = SimpleQueue[Callable[[], None] | None]


class UserCodeError(Exception):
    """The user's code raised what is this error's cause."""


class UserThreads:
    """At most `count` plain functions run at once. Coroutines share one loop of their own, as they do in TRL."""

    def __init__(self, count: int, seconds: float) -> None:
        self._seconds = seconds
        self._slots = asyncio.Semaphore(count)
        self._idle: list[_Jobs] = []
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
            self._idle.pop().put(None)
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

        jobs = self._idle.pop() if self._idle else _start_thread()
        jobs.put(job)
        try:
            return await self._within_time(name, outcome)
        finally:
            if outcome.done() and not self._closed:
                self._idle.append(jobs)
            else:
                jobs.put(None)  # A thread cannot be killed, so it is left to end by itself.
            self._slots.release()

    async def _on_loop(self, name: str, function: Callable[[], Awaitable[Any]]) -> Any:
        async def job() -> Any:
            try:
                return await function()
            except (Exception, SystemExit) as error:
                raise _wrapped(error) from error

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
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


def _start_thread() -> _Jobs:
    def work() -> None:
        for job in iter(jobs.get, None):
            job()

    jobs: _Jobs = SimpleQueue()
    threading.Thread(target=work, daemon=True).start()
    return jobs


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    loop.close()
