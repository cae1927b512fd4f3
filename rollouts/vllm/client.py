"""vLLM's HTTP interface, for one life of one server."""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import aiohttp

from .config import KEY_VARIABLE
from .errors import Interrupted, Refused

REQUESTS_AT_ONCE = 1024
# vLLM closes a connection that has been idle for 5 s.
_KEEP_ALIVE_SECONDS = 2
_HEALTH_TIMEOUT = aiohttp.ClientTimeout(total=30)
_HEALTH_TRIES = 3
_CLIENT_ERRORS = (aiohttp.ClientError, OSError)


class Client:
    def __init__(self, name: str, url: str, connector: aiohttp.BaseConnector, key: str | None = None) -> None:
        self.name = name
        self.model = ""
        """The name under which the server has the base model."""
        self.requests = 0
        self._url = url
        self._http = aiohttp.ClientSession(
            connector=connector,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=aiohttp.ClientTimeout(total=None),
        )
        self._slots = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._loading = asyncio.Lock()
        self._adapters: dict[Path, str] = {}
        # None while a change is unconfirmed.
        self._asleep: bool | None = False

    @classmethod
    def at_url(cls, url: str) -> Self:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        return cls(f"vLLM at {url}", url, connector, os.environ.get(KEY_VARIABLE, "").strip())

    @classmethod
    def at_socket(cls, name: str, socket: Path) -> Self:
        connector = aiohttp.UnixConnector(str(socket), limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        return cls(name, "http://localhost", connector)

    async def close(self) -> None:
        """Requests in flight are interrupted."""
        await self._http.close()

    async def healthy(self) -> bool:
        for _ in range(_HEALTH_TRIES):
            if self._http.closed:
                break
            # A busy server is slow, and an idle connection may have just been closed.
            with suppress(*_CLIENT_ERRORS):
                async with self._http.get(
                    self._url + "/health", timeout=_HEALTH_TIMEOUT, allow_redirects=False
                ) as answer:
                    return answer.status == 200
        return False

    async def base_models(self) -> list[dict[str, Any]]:
        return [card for card in (await self._call("GET", "/v1/models"))["data"] if not card.get("parent")]

    async def complete(self, fields: Mapping[str, Any], adapter: Path | None) -> dict[str, Any]:
        """The one choice of a completion. `adapter` is a folder whose contents never change."""
        async with self._model_of(adapter) as model:
            return (await self._call("POST", "/v1/completions", {"model": model, **fields}))["choices"][0]

    async def stream(self, fields: Mapping[str, Any], adapter: Path | None) -> AsyncGenerator[dict[str, Any], None]:
        """That choice in parts. Closing the generator ends the server's work on it."""
        async with (
            self._model_of(adapter) as model,
            self._request("POST", "/v1/completions", {"model": model, **fields, "stream": True}) as response,
        ):
            # The first event repeats the prompt, and may be longer than a line that aiohttp reads.
            unfinished = b""
            async for data in response.content.iter_any():
                *lines, unfinished = (unfinished + data).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        event = json.loads(line.removeprefix(b"data: "))
                        if "error" in event:
                            raise ConnectionError(f"it broke off a completion: {str(event['error'])[:500]}")
                        for choice in event["choices"]:
                            yield choice

    async def load(self, adapter: Path) -> str:
        if adapter not in self._adapters:
            async with self._loading:
                if adapter not in self._adapters:
                    # Never a name that another run, or a load that was cut short, has used.
                    name = f"weightloop-{adapter.name}-{secrets.token_hex(4)}"
                    await self._call("POST", "/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(adapter)})
                    self._adapters[adapter] = name
        return self._adapters[adapter]

    async def unload(self, adapter: Path) -> None:
        if name := self._adapters.pop(adapter, None):
            with suppress(Interrupted, Refused, TimeoutError):  # A name that is left behind does no harm.
                async with asyncio.timeout(_HEALTH_TIMEOUT.total):
                    await self._call("POST", "/v1/unload_lora_adapter", {"lora_name": name})

    async def set_asleep(self, asleep: bool) -> None:
        if self._asleep != asleep:
            self._asleep = None
            # Level 1 keeps the weights in the host's memory. Level 2 would discard them.
            await self._call("POST", "/sleep?level=1" if asleep else "/wake_up")
            self._asleep = asleep

    @asynccontextmanager
    async def _model_of(self, adapter: Path | None) -> AsyncIterator[str]:
        model = await self.load(adapter) if adapter else self.model
        try:
            yield model
        except Refused as error:
            if adapter and error.status == 404:  # The server was restarted between two requests.
                if self._adapters.get(adapter) == model:
                    del self._adapters[adapter]
                raise Interrupted(str(error)) from None
            raise

    async def _call(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        async with self._request(method, path, body) as response:
            text = await response.text(errors="replace")
        return json.loads(text) if response.content_type == "application/json" else text

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Mapping[str, Any] | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        self.requests += 1
        try:
            async with self._slots:
                if self._http.closed:
                    raise ConnectionError("it stopped answering")
                async with self._http.request(method, self._url + path, json=body, allow_redirects=False) as response:
                    if response.status == 200:
                        yield response
                        return
                    status, text = response.status, await response.text(errors="replace")
        except _CLIENT_ERRORS as error:
            raise Interrupted(f"{self.name} cannot be reached: {error}") from None
        finally:
            self.requests -= 1
        with suppress(ValueError, LookupError, TypeError):
            text = json.loads(text)["error"]["message"]
        message = f"{self.name} answered {path} with status {status}: {text[:500]}"
        if status >= 500 or status == 429:
            raise Interrupted(message)
        raise Refused(message, status)
