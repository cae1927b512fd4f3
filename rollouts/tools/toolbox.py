"""The tools that a config names, ready to call."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from ...verifiers.sandbox.config import SandboxConfig
from ..config import AgentConfig
from .sql import SQL_TOOLS
from .tool import Tool

Toolbox = Sequence[Tool]


@asynccontextmanager
async def open_toolbox(config: AgentConfig, sandbox: SandboxConfig) -> AsyncIterator[Toolbox]:
    yield [SQL_TOOLS[name] for name in config.tools]
