"""Keeping up with a run's promotions, rollbacks and new checkpoints."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from ...rollouts.serving.version import Version
from ..lineage.checkpoints import Checkpoint, find_checkpoint, find_run, labelled

RETRY_SECONDS = 5


def wanted_checkpoint(name: str) -> Checkpoint:
    """A bare run is its `production`, or its `latest` until it has one."""
    if (found := find_run(name)) and found[1] is None and found[0].production().history:
        return labelled(found[0], "production")
    return find_checkpoint(name)


class Follower:
    """A request that begins after `promote` or `rollback` has returned gets the new version, unless that is damaged."""

    def __init__(
        self,
        name: str,
        load: Callable[[Checkpoint], Awaitable[Version]],
        first: tuple[Checkpoint, Version],
        say: Callable[[str], None],
    ) -> None:
        self._name = name
        self._run = found[0] if (found := find_run(name)) else None
        self._load = load
        self._checkpoint, self._version = first
        self._say = say
        self._seen: object = None
        self._problem = ""
        self._retry_at = math.inf
        self._update: asyncio.Task[None] | None = None

    async def current(self) -> Version:
        while self._look() != self._seen:
            await asyncio.shield(self._updating())
        if time.monotonic() > self._retry_at:
            self._updating()
        return self._version

    async def close(self) -> None:
        if self._update:
            self._update.cancel()
            await asyncio.wait([self._update])

    def _look(self) -> object:
        """Changes whenever the name may have come to mean another checkpoint."""
        if self._run is None:
            return None
        try:
            file = self._run.production_path.stat()
        except OSError:
            return self._run.names()
        return self._run.names(), file.st_ino, file.st_size, file.st_mtime_ns

    def _updating(self) -> asyncio.Task[None]:
        if self._update is None or self._update.done():
            self._update = asyncio.create_task(self._catch_up())
        return self._update

    async def _catch_up(self) -> None:
        seen = self._look()
        try:
            wanted = await asyncio.to_thread(wanted_checkpoint, self._name)
            if wanted != self._checkpoint:
                self._checkpoint, self._version = wanted, await self._load(wanted)
                self._say(f"Now serving {self._version.name}.")
            self._problem, self._retry_at = "", math.inf
        except Exception as error:
            if str(error) != self._problem:
                self._say(f"Still serving {self._version.name}, as the new version cannot be used: {error}")
            self._problem, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
        self._seen = seen
