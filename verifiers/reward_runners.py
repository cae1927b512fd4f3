"""Where a user's reward function runs, so that one that hangs holds up neither the run nor its exit."""

import asyncio
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from .background import Slots, in_thread
from .reward_calls import Returned, RewardCall
from .user_code import source_file

BesideEnvironments = Callable[[str, Callable[..., Any], dict[str, Any]], Awaitable[Any]]
"""Calls a named function with keywords, on the thread or loop where environments live. May raise TimeoutError."""

_ASYNC_AT_ONCE = 32
_GRACE_SECONDS = 5


class Hung(Returned):
    """A call that ran out of time."""


def _hung(seconds: float, trace: str = "") -> Hung:
    return Hung(failure=f"did not return within its `timeout` of {seconds:g} seconds", trace=trace)


class ProcessRunner:
    """One call at a time, in a process that is kept. Signal-based timeouts work there, and a hang can be ended."""

    def __init__(self, name: str, seconds: float) -> None:
        self.slots = Slots(1)
        self._name = name
        self._seconds = seconds
        self._source = self._read_source()
        self._lock = threading.Lock()  # A cancelled call is still under way when the next gets its slot.
        self._process: subprocess.Popen[bytes] | None = None

    async def __call__(self, call: RewardCall) -> Returned:
        return await asyncio.wrap_future(in_thread(lambda: self._exchange(call)))

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _exchange(self, call: RewardCall) -> Returned:
        with self._lock:
            if not self._process and self._read_source() != self._source:
                return Returned(failure="was edited while it was in use")
            try:
                if not self._process:
                    self._start()
                self._connection.send(call)
                if self._connection.poll(self._seconds + _GRACE_SECONDS):
                    return self._connection.recv()
            except (EOFError, ConnectionError):
                pass
            self.close()
            self._stack.seek(0)
            stack = self._stack.read().decode(errors="replace").rstrip()
            return _hung(self._seconds, stack) if stack else Returned(failure="ended the process that it ran in")

    def _start(self) -> None:
        self._stack = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        self._connection: Connection
        self._connection, theirs = multiprocessing.Pipe()
        descriptors = (theirs.fileno(), self._stack.fileno())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__package__}.reward_worker", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for results.
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._connection.send((self._name, self._seconds, sys.path))
        self._connection.recv()  # Its imports do not count against the first call.

    def _read_source(self) -> bytes | None:
        file = source_file(self._name)
        return file.read_bytes() if file and file.is_file() else None


class ThreadRunner:
    """One call at a time, in this process, for a function that no other can import. A hung thread is abandoned."""

    def __init__(self, function: Callable[..., Any], seconds: float) -> None:
        self.slots = Slots(1)
        self._function = function
        self._seconds = seconds

    async def __call__(self, call: RewardCall) -> Returned:
        future = in_thread(lambda: call.run(self._function))
        await asyncio.wait([asyncio.wrap_future(future)], timeout=self._seconds)
        return future.result() if future.done() else _hung(self._seconds)

    def close(self) -> None:
        """Its threads end with their calls."""


class LoopRunner:
    """Many calls at a time, on an event loop of their own, which an async function may block without harm to ours."""

    def __init__(self, function: Callable[..., Any], seconds: float) -> None:
        self.slots = Slots(_ASYNC_AT_ONCE)
        self._function = function
        self._seconds = seconds
        self._loop: asyncio.AbstractEventLoop | None = None

    async def __call__(self, call: RewardCall) -> Returned:
        loop = self._loop = self._loop or _running_loop()
        future = asyncio.run_coroutine_threadsafe(call.run_async(self._function), loop)
        try:
            await asyncio.wait([asyncio.wrap_future(future)], timeout=self._seconds)
            if future.done():
                return Returned(failure="was cancelled") if future.cancelled() else future.result()
        finally:
            future.cancel()
        pulse = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop)
        await asyncio.wait([asyncio.wrap_future(pulse)], timeout=min(self._seconds, _GRACE_SECONDS))
        if not pulse.done() and self._loop is loop:
            self._loop = None  # It is blocked, so later calls get a new one.
        return _hung(self._seconds)

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop:
            loop.call_soon_threadsafe(loop.stop)


class EnvironmentRunner:
    """Where the episodes' environments live, since they may hold a connection that works on one thread only."""

    def __init__(self, function: Callable[..., Any] | None, beside: BesideEnvironments) -> None:
        """With no function, each environment gives its own reward."""
        self.slots = Slots(_ASYNC_AT_ONCE if function and is_async(function) else 1)
        self._function = function
        self._beside = beside

    async def __call__(self, call: RewardCall) -> Returned:
        if self._function is None:
            return await call.run_async(self._own_rewards)
        work = partial(call.run_async if is_async(self._function) else call.run, self._function)
        try:
            return await self._beside("it", work, {})
        except TimeoutError as error:
            return Hung(failure=f"hung: {error}")

    def close(self) -> None:
        """The threads are the toolbox's."""

    async def _own_rewards(self, environments: list[Any]) -> list[Any]:
        try:
            return [each is not None and await self._beside("get_reward", each.get_reward, {}) for each in environments]
        except Exception as error:
            raise error.__cause__ or error from None


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _running_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):  # Which cancels what is left, and closes it.
            loop.run_forever()

    in_thread(run)
    return loop
