"""The tools that a config names, ready to call."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing

from ...verifiers.base import InputError
from ...verifiers.sandbox import Sandbox, SandboxConfig
from ...verifiers.user_code import load_object
from ..config import AgentConfig
from .calculator import CALCULATOR
from .environment import Environment
from .functions import TypedFunction
from .python import python_tool
from .search import search_tool
from .sql import SQL_TOOLS
from .threads import UserThreads
from .tool import Tool

Toolbox = Sequence[Tool]

_FUNCTIONS_AT_ONCE = 32


class OpenToolbox(list[Tool]):
    environment: Environment | None = None
    """Its tools are in the list."""


@asynccontextmanager
async def open_toolbox(config: AgentConfig, sandbox: SandboxConfig) -> AsyncIterator[Toolbox]:
    async with AsyncExitStack() as stack:
        threads = stack.enter_context(closing(UserThreads(_FUNCTIONS_AT_ONCE, config.tool_timeout)))
        toolbox = OpenToolbox(
            _users(name, threads) if ":" in name else _built_in(name, config, sandbox, stack) for name in config.tools
        )
        if config.environment:
            # One thread for all instances, as in TRL: they may share a connection, or seed the global `random`.
            thread = stack.enter_context(closing(UserThreads(1, config.tool_timeout)))
            toolbox.environment = await Environment.open(config.environment, thread)
            toolbox += toolbox.environment.tools
        for server in config.mcp:
            from .mcp_client import open_server

            toolbox += await stack.enter_async_context(open_server(server, config.tool_timeout))
        names = Counter(name for tool in toolbox for name in {tool.name, tool.fence or tool.name})
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(f"Two of the agent's tools go by `{repeated[0]}`. Rename or remove one.")
        yield toolbox


def _built_in(name: str, config: AgentConfig, settings: SandboxConfig, stack: AsyncExitStack) -> Tool:
    if name == "python":
        sandbox = stack.enter_context(Sandbox(settings))
        sandbox.require()
        return python_tool(sandbox)
    if name == "search":
        return search_tool(config.documents)
    return CALCULATOR if name == "calculator" else SQL_TOOLS[name]


def _users(place: str, threads: UserThreads) -> Tool:
    function = load_object(place)
    if isinstance(function, type):
        raise InputError(f"agent.tools: {place} is a class. Name a function, or set it as agent.environment.")
    return TypedFunction(place.rpartition(":")[2], function, place).tool(function, threads)
