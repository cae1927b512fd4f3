"""Choosing a server for each request, and another when that one fails."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from .client import Client
from .errors import Interrupted, VllmError
from .server import Server

T = TypeVar("T")

_REMEMBERED_GROUPS = 8192
# A request that kills every server it meets must not restart them for ever.
_PAUSES_SECONDS = (0, 0, 0.5, 2)


class Pool:
    def __init__(self, servers: Sequence[Server]) -> None:
        self.servers = servers
        self._homes: OrderedDict[Hashable, Server] = OrderedDict()

    async def open(self) -> None:
        await all_or_none(server.open() for server in self.servers)

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers))

    async def run(self, group: Hashable, job: Callable[[Client], Awaitable[T]]) -> T:
        """Jobs of one group go to one server, for its prefix cache. A job may be run more than once."""
        return await _retry(lambda: self._home(group), job, spare_tries=len(self.servers) - 1)

    async def set_asleep(self, asleep: bool) -> None:
        async def tell(server: Server) -> None:
            try:
                await _retry(lambda: _first_up([server]), lambda client: client.set_asleep(asleep))
            except VllmError:
                if server.client or server.restart:  # One that is gone for good holds no memory.
                    raise

        await all_or_none(map(tell, self.servers))

    async def unload(self, adapter: Path) -> None:
        await asyncio.gather(*(server.client.unload(adapter) for server in self.servers if server.client))

    async def _home(self, group: Hashable) -> Server:
        await _first_up(self.servers)
        home = self._homes.pop(group, None)
        if home is None or home.client is None:
            home = min((server for server in self.servers if server.client), key=lambda server: server.requests)
        self._homes[group] = home
        if len(self._homes) > _REMEMBERED_GROUPS:
            self._homes.popitem(last=False)
        return home


async def _first_up(servers: Sequence[Server]) -> Server:
    while not (up := [server for server in servers if server.client]):
        restarts = [server.restart for server in servers if server.restart]
        if not restarts:
            raise VllmError("\n".join(["No vLLM server is left.", *(server.failure for server in servers)]))
        await asyncio.wait(restarts, return_when=asyncio.FIRST_COMPLETED)
    return up[0]


async def _retry(
    choose: Callable[[], Awaitable[Server]], job: Callable[[Client], Awaitable[T]], spare_tries: int = 0
) -> T:
    pauses = [*[0] * spare_tries, *_PAUSES_SECONDS]
    while True:
        server = await choose()
        client = server.client
        assert client
        server.requests += 1
        try:
            return await job(client)
        except Interrupted as error:
            if not pauses:
                raise VllmError(server.explain(f"A request failed each time that it was sent. {error}")) from None
        finally:
            server.requests -= 1
        await server.examine(client)
        await asyncio.sleep(pauses.pop(0))


async def all_or_none(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but when one fails the rest are ended before its error is raised."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
