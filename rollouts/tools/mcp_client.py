"""The allowed tools of an MCP server, through the official SDK."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from ...verifiers.base import InputError
from ...verifiers.task import Task
from .. import warden
from .mcp_config import VARIABLE, McpServer
from .tool import Tool, ToolError

_START_SECONDS = 120
_CALLS_AT_ONCE = 16
_LOG_TAIL_BYTES = 600
_SHORTEST_SECRET = 6


@asynccontextmanager
async def open_server(server: McpServer, seconds: float) -> AsyncIterator[list[Tool]]:
    with tempfile.TemporaryFile("a+") as log:
        connection = _Connection(server, seconds, log)
        try:
            offered = {tool.name: tool for tool in await connection.connect()}
            if missing := [name for name in server.tools if name not in offered]:
                raise InputError(
                    f"agent.mcp: {connection.name} has no tool `{missing[0]}`. It has: {', '.join(offered) or 'none'}."
                )
            yield [connection.tool(offered[name]) for name in server.tools]
        finally:
            await connection.close()


class _Connection:
    def __init__(self, server: McpServer, seconds: float, log: Any) -> None:
        self.name = server.url or " ".join(server.command)
        self._server = server
        self._seconds = seconds
        self._log = log
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._connecting = asyncio.Lock()
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._done = asyncio.Event()
        names = [*server.env, *(name for value in server.headers.values() for name in VARIABLE.findall(value))]
        if unset := [name for name in names if not os.environ.get(name)]:
            raise InputError(f"agent.mcp: {self.name} needs the environment variable {unset[0]}. Set it.")
        self._variables = {name: os.environ[name].strip() for name in names}
        if server.command and not shutil.which(self._command()[0]):
            raise InputError(f"agent.mcp: there is no program `{server.command[0]}`. Install it, or give its path.")

    async def connect(self) -> list[types.Tool]:
        await self.close()
        ready: asyncio.Future[list[types.Tool]] = asyncio.get_running_loop().create_future()
        self._done = asyncio.Event()
        # In a task of its own, since the SDK's task groups cancel their host and wrap every exception that passes.
        holder = self._holder = asyncio.create_task(self._hold(ready, self._done))
        try:
            await asyncio.wait([ready, holder], timeout=_START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not ready.done():
                holder.cancel()
        if not ready.done():
            error = holder.exception() if holder.done() else TimeoutError(f"no answer in {_START_SECONDS} s")
            raise InputError(f"agent.mcp: {self._explain(error)}")
        return ready.result()

    async def close(self) -> None:
        self._client = None
        self._done.set()
        if self._holder:
            await asyncio.shield(asyncio.gather(self._holder, return_exceptions=True))

    def tool(self, listed: types.Tool) -> Tool:
        async def run(task: Task, arguments: dict[str, Any]) -> str:
            async with self._slots:
                result = await self._call(listed.name, arguments)
            text = "\n".join(map(_block_text, result.content))
            if not text and result.structured_content is not None:
                text = json.dumps(result.structured_content, ensure_ascii=False)
            if result.is_error:
                raise ToolError(self._without_secrets(text))
            return self._without_secrets(text)

        return Tool.from_schema(listed.name, (listed.description or "").strip(), listed.input_schema, run)

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """A call that loses the server is not repeated, since it may have acted. The next one connects anew."""
        async with self._connecting:
            if self._client is None:
                await self.connect()
            client = self._client
        assert client
        try:
            return await client.call_tool(name, arguments, self._seconds)
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            if isinstance(error, MCPError) and code == types.INVALID_PARAMS:
                raise ToolError(self._without_secrets(error.message)) from None
            # A server at a URL that has started again knows no earlier session.
            lost = code == (types.INVALID_REQUEST if self._server.url else types.CONNECTION_CLOSED)
            if lost and self._client is client:
                self._client = None
            raise RuntimeError(self._explain(error)) from None

    async def _hold(self, ready: asyncio.Future[list[types.Tool]], done: asyncio.Event) -> None:
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(Client(await self._transport(stack)))
                page = await client.list_tools()
                listed = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    listed += page.tools
                self._client = client
                ready.set_result(listed)
                await done.wait()
        finally:
            self._client = None

    def _explain(self, error: BaseException | None) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        size = os.fstat(self._log.fileno()).st_size
        # More is read than is shown, so that no secret is cut in two before it is hidden.
        log = os.pread(self._log.fileno(), 1 << 16, max(0, size - (1 << 16))).decode(errors="replace")
        tail = self._without_secrets(log).strip()[-_LOG_TAIL_BYTES:]
        cause = self._without_secrets(str(error) or type(error).__name__)
        return f"{self.name} failed: {cause}" + (f". Its last output:\n{tail}" if tail else "")

    def _command(self) -> list[str]:
        command = self._server.command
        return [sys.executable, *command] if command[0].endswith(".py") else command

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if self._server.url:
            headers = {
                name: VARIABLE.sub(lambda match: self._variables[match[1]], value)
                for name, value in self._server.headers.items()
            }
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
            return streamable_http_client(self._server.url, http_client=http, keep_open_on_network_error=True)
        # The warden ends the server and its children even when this process is killed.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        arguments = ["-P", warden.__file__, str(os.getpid()), folder, *self._command()]
        parameters = StdioServerParameters(command=sys.executable, args=arguments, env=self._variables)
        return stdio_client(parameters, self._log)

    def _without_secrets(self, text: str) -> str:
        for name, value in self._variables.items():
            if len(value) >= _SHORTEST_SECRET:
                text = text.replace(value, f"${{{name}}}")
        return text


def _block_text(block: Any) -> str:
    return getattr(getattr(block, "resource", block), "text", f"({block.type})")
