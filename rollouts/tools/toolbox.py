"""The tools that a config names, ready to call."""

import inspect
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial

from ...verifiers.base import InputError
from ...verifiers.sandbox import Sandbox, SandboxConfig
from ...verifiers.user_code import load_object
from ..config import AgentConfig
from .calculator import CALCULATOR
from .environment import Environment
from .functions import TypedFunction
from .processes import UserProcesses
from .python import python_tool
from .search import search_tool
from .sql import SQL_TOOLS
from .threads import UserThreads
from .tool import Tool

Toolbox = Sequence[Tool]


class OpenToolbox(list[Tool]):
    environment: Environment | None = None
    """Its tools are in the list."""


@asynccontextmanager
async def open_toolbox(config: AgentConfig, sandbox: SandboxConfig) -> AsyncIterator[Toolbox]:
    async with AsyncExitStack() as stack:
        # One thread for all instances, as in TRL: they may share a connection, or seed the global `random`.
        threads = stack.enter_context(closing(UserThreads(config.tool_timeout)))
        environment = await Environment.open(config.environment, threads) if config.environment else None
        users = await _users([name for name in config.tools if ":" in name], config.tool_timeout, threads, stack)
        toolbox = OpenToolbox(users.get(name) or _built_in(name, config, sandbox, stack) for name in config.tools)
        if environment:
            toolbox.environment = environment
            toolbox += environment.tools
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


async def _users(places: list[str], seconds: float, threads: UserThreads, stack: AsyncExitStack) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    by_file: dict[str, dict[str, TypedFunction]] = {}
    for place in places:
        function, (file, _, name) = load_object(place), place.rpartition(":")
        if isinstance(function, type):
            raise InputError(f"agent.tools: {place} is a class. Name a function, or set it as agent.environment.")
        typed = TypedFunction(name, function, place)
        if inspect.iscoroutinefunction(function) or file == "__main__":  # No other process can import `__main__`.
            tools[place] = typed.tool(partial(threads.call, name, function))
        else:
            by_file.setdefault(file, {})[place] = typed
    for functions in by_file.values():
        processes = stack.enter_context(closing(UserProcesses(list(functions), seconds)))
        await processes.start()
        tools |= {place: typed.tool(partial(processes.call, place)) for place, typed in functions.items()}
    return tools
