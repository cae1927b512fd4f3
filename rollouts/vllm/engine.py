"""The `Engine` on vLLM servers."""

import asyncio
import resource
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..engine import Completion, Continuation, Generate, Request, check_fit
from ..model.adapter import Adapter
from ..model.loading import ModelSource
from . import sampling
from .adapters import AdapterFiles
from .checks import ServerCheck
from .client import REQUESTS_AT_ONCE, Client
from .config import VllmSettings, find_interpreter
from .launch import Launch, device_groups
from .layers import Layers
from .pool import Pool, all_or_none
from .process import ServerProcess
from .server import Server

T = TypeVar("T")


class VllmEngine:
    """Made by `open_vllm`, and bound to the event loop that opened it."""

    def __init__(
        self, pool: Pool, adapters: AdapterFiles, decode: sampling.Decode, sleeps: bool, base: Adapter | None
    ) -> None:
        """`base`, if given, stands in wherever no adapter is asked for."""
        self._base = base
        self._pool = pool
        self._adapters = adapters
        self._decode = decode
        self._sleeps = sleeps
        self._context_length = min(server.context_length for server in pool.servers)
        self._door = asyncio.Lock()
        self._wake_needed = False
        self._requests = 0
        self._drained = asyncio.Event()

    @property
    def context_length(self) -> int:
        return self._context_length

    @contextmanager
    def session(self) -> Iterator[Generate]:
        opening: int | None = None

        async def generate(request: Request) -> Completion:
            nonlocal opening
            check_fit(len(request.prompt), request.max_tokens, self.context_length)
            if opening is None:
                opening = hash(tuple(request.prompt))
            if request.on_tokens:
                stream = sampling.Stream(request, self._decode)
                return await self._run(opening, request.adapter, stream.sample, Client.stream)
            job = partial(sampling.sample, request=request, decode=self._decode)
            return await self._run(opening, request.adapter, job)

        yield generate

    async def score(self, continuations: Sequence[Continuation], adapter: Adapter | None) -> list[list[float]]:
        for item in continuations:
            if item.tokens:
                check_fit(len(item.context), len(item.tokens), self.context_length)
        return await all_or_none(
            self._run(hash(tuple(item.context)), adapter, partial(sampling.score, continuation=item))
            for item in continuations
        )

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Leaves shared GPUs to the learner. Requests made meanwhile wait until it ends, so make none inside it."""
        if not self._sleeps:
            yield
            return
        async with self._door:
            while self._requests:
                self._drained.clear()
                await self._drained.wait()
            self._wake_needed = True
            await self._pool.set_asleep(True)
            yield

    async def _run(
        self,
        opening: Hashable,
        adapter: Adapter | None,
        job: Callable[[Any], Awaitable[T]],
        call: Callable[..., Any] = Client.complete,
    ) -> T:
        async with self._awake(), self._adapters.use(adapter or self._base) as path:
            return await self._pool.run((opening, path), lambda client: job(partial(call, client, adapter=path)))

    @asynccontextmanager
    async def _awake(self) -> AsyncIterator[None]:
        async with self._door:
            if self._wake_needed:
                torch.cuda.empty_cache()  # What the learner has freed is still this process's until now.
                await self._pool.set_asleep(False)
                self._wake_needed = False
            self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._drained.set()


@asynccontextmanager
async def open_vllm(
    settings: VllmSettings,
    source: ModelSource,
    decode: sampling.Decode,
    *,
    devices: list[str],
    shared: bool,
    folder: Path,
    lora_rank: int,
    lag: int,
) -> AsyncIterator[VllmEngine]:
    """Starts a server on each `tensor_parallel` of `devices`, or one on the CPU, unless the settings have URLs.

    `shared` says that the learner uses these GPUs too. `folder` is for one engine at a time, and gets the logs and
    the adapters in use. `lora_rank` is the highest rank of any adapter that will be used.
    """
    sleeps = shared and bool(devices) and not settings.urls
    adapter_slots = lag + 2
    layers = Layers(source)
    places: list[ServerProcess | str] = [*settings.urls]
    if not places:
        python = find_interpreter(settings)
        for index, group in enumerate(device_groups(devices, settings.tensor_parallel)):
            launch = Launch(settings, source, python, group, sleeps, lora_rank, adapter_slots, layers.kinds())
            places.append(ServerProcess(launch, folder / f"vllm-{index}.log"))
    _allow_open_files(REQUESTS_AT_ONCE * (len(places) + 1))
    files = folder.resolve() / "vllm-adapters"
    check = ServerCheck(source.name, lora_rank, files / "probe")
    pool = Pool([Server(place, check) for place in places])
    adapters = AdapterFiles(files, layers, adapter_slots, pool.unload)
    probe = layers.probe_adapter(lora_rank)
    # On a CPU, vLLM 0.32 gives a request without an adapter that of another request in its batch.
    on_cpu = source.device.type == "cpu" if settings.urls else not devices
    base = probe.scaled(0) if on_cpu else None

    async with AsyncExitStack() as cleanup:
        shutil.rmtree(files, ignore_errors=True)  # What a killed run left.
        cleanup.callback(shutil.rmtree, files, ignore_errors=True)
        cleanup.push_async_callback(pool.close)
        if settings.urls:
            cleanup.push_async_callback(adapters.clear)
        probe.save(check.probe)
        torch.cuda.empty_cache()
        await pool.open()
        yield VllmEngine(pool, adapters, decode, sleeps, base)


def _allow_open_files(count: int) -> None:
    """Each request in flight is a connection, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
