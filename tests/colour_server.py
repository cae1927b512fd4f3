"""An MCP server for tests. It speaks on its standard streams or, given a socket's descriptor, over HTTP."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

DIGITS = {"red": 1, "blue": 2, "gold": 3, "pink": 4}

server = MCPServer("colours")
barrier = asyncio.Barrier(2)


@server.tool()
async def digit(colour: str) -> int:
    """Look up."""
    if log := os.environ.get("CALL_LOG"):
        with Path(log).open("a") as file:
            print(colour, file=file)
    if colour not in DIGITS:
        raise ToolError("unknown colour")
    return DIGITS[colour]


@server.tool()
async def meet(n: int) -> int:
    await barrier.wait()
    return n


@server.tool()
def variable(name: str) -> str:
    value = os.environ.get(name, "")
    return f"{len(value)} {value}"


@server.tool()
def header(name: str, context: Context) -> str:
    value = context.request_context.request.headers[name]
    return f"{len(value)} {value}"


@server.tool()
def spawn() -> str:
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    return f"{os.getpid()} {child.pid}"


@server.tool()
def crash() -> None:
    print("out of paint", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        settings = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(settings).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
