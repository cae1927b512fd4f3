"""Adapters as files for the servers to read, kept for as long as any request needs them."""

import asyncio
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from ..model.adapter import Adapter
from .layers import Layers


class AdapterFiles:
    """A server reads an adapter again whenever it has evicted it, and dies if the files are gone."""

    def __init__(self, folder: Path, layers: Layers, keep: int, unload: Callable[[Path], Awaitable[None]]) -> None:
        self._folder = folder
        self._layers = layers
        self._keep = keep
        self._unload = unload
        self._written: dict[Path, None] = {}
        """The least recently used first."""
        self._users: Counter[Path] = Counter()
        self._writing = asyncio.Lock()

    @asynccontextmanager
    async def use(self, adapter: Adapter | None) -> AsyncIterator[Path | None]:
        if adapter is None:
            yield None
            return
        path = self._folder / adapter.version
        self._users[path] += 1
        try:
            if path not in self._written:
                await self._write(adapter, path)
            self._written[path] = self._written.pop(path)
            yield path
        finally:
            self._users -= Counter([path])

    async def clear(self) -> None:
        async with self._writing:
            await self._shrink_to(0)

    async def _write(self, adapter: Adapter, path: Path) -> None:
        async with self._writing:
            if path not in self._written:
                self._layers.check(adapter)
                await self._shrink_to(self._keep - 1)
                adapter.save(path)
                self._written[path] = None

    async def _shrink_to(self, count: int) -> None:
        for path in list(self._written):
            if len(self._written) > count and not self._users[path]:
                del self._written[path]
                await self._unload(path)
                shutil.rmtree(path, ignore_errors=True)
