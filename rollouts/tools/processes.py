"""Runs the user's plain functions as reward functions run: on the main thread of a process, one call at a time."""

import asyncio
from collections.abc import Sequence
from typing import Any

import psutil

from ...verifiers.base import InputError
from ...verifiers.reward_calls import Returned
from ...verifiers.reward_runners import Hung, ProcessRunner
from .user_calls import ProcessCall, UserCodeError, timed_out

_MOST_PROCESSES = 16
_MOST_BYTES = 2 << 30


class UserProcesses:
    """For the functions of one file. A further process starts only for a call that finds the others busy."""

    def __init__(self, places: Sequence[str], seconds: float) -> None:
        self._places = tuple(places)
        self._seconds = seconds
        self._runners = [ProcessRunner(places[0], seconds) for _ in range(_MOST_PROCESSES)]
        self._free: asyncio.LifoQueue[ProcessRunner] = asyncio.LifoQueue()

    async def start(self) -> None:
        """The first process shows how many fit in memory."""
        pid = await _exchange(self._runners[0], ProcessCall(self._places))
        if isinstance(pid, Returned):
            raise InputError(
                f"agent.tools: {self._places[0]} cannot be imported in a second process, where its calls run. "
                "Move what may happen only once out of the top level of its file."
            )
        del self._runners[max(1, _MOST_BYTES // psutil.Process(pid).memory_info().rss) :]
        for runner in reversed(self._runners):
            self._free.put_nowait(runner)

    async def call(self, place: str, arguments: dict[str, Any]) -> str:
        """Raises UserCodeError, or TimeoutError. Waiting for a process does not count against the time."""
        call, result = ProcessCall(self._places, place, arguments), None
        while result is None:
            # Shielded, so that a cancelled caller gives up its process only once that is free.
            result = await asyncio.shield(self._on(await self._free.get(), call))
        name = place.rpartition(":")[2]
        if isinstance(result, Hung):
            raise timed_out(name, self._seconds)
        if isinstance(result, Returned):
            raise RuntimeError(f"{name} {result.failure}")
        if isinstance(result, UserCodeError):
            raise result
        return result

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

    async def _on(self, runner: ProcessRunner, call: ProcessCall) -> Any:
        """None from a process that cannot start since the file was edited. Those that run already take its calls."""
        try:
            result = await _exchange(runner, call)
            if isinstance(result, Returned) and "edited" in result.failure and len(self._runners) > 1:
                self._runners.remove(runner)
                return None
            return result
        finally:
            if runner in self._runners:
                self._free.put_nowait(runner)


async def _exchange(runner: Any, call: ProcessCall) -> Any:
    """A runner is typed for rewards, and takes whatever has `run`."""
    return await runner(call)
