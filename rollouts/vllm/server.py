"""One server through its lives: connecting, noticing its death, and bringing it back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from .client import Client
from .errors import VllmError
from .process import ServerProcess

logger = logging.getLogger(__name__)

WATCH_SECONDS = 10


class Server:
    """`place` is the process of a server that we start, or the URL of the user's own."""

    def __init__(self, place: ServerProcess | str, check: Callable[[Client], Awaitable[int]]) -> None:
        self.client: Client | None = None
        """None while it is down."""
        self.restart: asyncio.Task[None] | None = None
        """Set while we are starting it again."""
        self.context_length = 0
        self.requests = 0
        self.failure = ""
        self._place = place
        self._check = check
        self._examining = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self._connect()
        self._watcher = asyncio.create_task(self._watch())

    async def close(self) -> None:
        tasks = [task for task in (self._watcher, self.restart) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        client, self.client, self.restart, self.failure = self.client, None, None, "The engine was closed."
        if client:
            await client.close()
        if isinstance(self._place, ServerProcess):
            await self._place.stop()

    async def examine(self, client: Client) -> None:
        """Takes the server out of use if the life that `client` speaks to is over."""
        async with self._examining:
            if client is not self.client or await client.healthy() or client is not self.client:
                return
            self.client, self.failure = None, self.explain(f"{client.name} stopped answering.")
            if isinstance(self._place, ServerProcess):
                logger.warning("%s died and is being restarted. See %s.", client.name, self._place.log)
                self.restart = asyncio.create_task(self._restart(self._place))
            else:
                logger.warning("%s stopped answering, and is left out until it is back.", client.name)
            await asyncio.shield(client.close())

    def explain(self, problem: object) -> str:
        return f"{problem}\n{self._place.log_tail()}" if isinstance(self._place, ServerProcess) else str(problem)

    async def _connect(self) -> None:
        place = self._place
        ours = isinstance(place, ServerProcess)
        client = Client.at_socket(place.log.stem, place.start()) if ours else Client.at_url(place)
        try:
            if ours:
                await place.wait_until(client.healthy)
            context_length = await self._check(client)
            if context_length < self.context_length:
                raise VllmError(f"{client.name} came back with a shorter context, of {context_length} tokens.")
        except BaseException as error:
            await client.close()
            if isinstance(error, VllmError):
                raise VllmError(self.explain(error)) from None
            raise
        self.client, self.context_length = client, context_length

    async def _restart(self, process: ServerProcess) -> None:
        try:
            await process.stop()
            await self._connect()
        except OSError as error:
            self.failure = str(error)
            logger.warning("%s could not be restarted. See %s.", process.log.stem, process.log)
            await process.stop()
        finally:
            self.restart = None

    async def _watch(self) -> None:
        """A server that hangs, or whose machine vanishes, closes no connection."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self.client:
                # An idle one is left alone: a restart must not take a shared GPU from the learner.
                if self.client.requests:
                    await self.examine(self.client)
            elif isinstance(self._place, str):
                try:
                    await self._connect()
                except VllmError as error:
                    self.failure = str(error)
