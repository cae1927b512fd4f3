"""One version of the served policy, and the task that a request makes for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...verifiers.task import Message, Task, Verdict
from ...verifiers.text import excerpt
from ..agent import Agent
from ..config import DATABASE_TOOLS, AgentConfig
from ..prompts import placeholders
from ..tools.toolbox import Toolbox
from .client_tools import ClientTools
from .limits import Refusal
from .question import Function

if TYPE_CHECKING:
    from ..model.adapter import Adapter

# A database is a path or a URL, and its schema is read from it.
_SERVERS_OWN = {"prompt", "schema", "database"}
_CACHED_TOOL_SETS = 16


async def ungraded(task: Task, answer: str) -> Verdict:
    return Verdict(None, "a served answer has no reference")


def blank_task(config: AgentConfig, columns: Mapping[str, Any]) -> Task:
    """Its question, and each column that is not given, is its own placeholder."""
    blanks = {name: f"{{{name}}}" for name in placeholders(config) - _SERVERS_OWN}
    return _task([{"role": "user", "content": "{prompt}"}], {"documents": ["{documents}"], **blanks, **columns})


def _task(messages: list[Message], columns: Mapping[str, Any]) -> Task:
    # With one id for all, the agent keeps one prompt, not its last thousand.
    return Task("request", "request", messages, "", columns, origin="the request", row=columns)


def needs_database(config: AgentConfig) -> bool:
    return bool({"schema", "database"} & placeholders(config) or set(DATABASE_TOOLS) & set(config.tools))


@dataclass(frozen=True)
class Version:
    name: str
    adapter: "Adapter | None"
    agent: Agent
    toolbox: Toolbox
    columns: Mapping[str, Any]
    """What the server gives every task."""
    _tool_sets: dict[str, ClientTools] = field(default_factory=dict)

    @cached_property
    def open_columns(self) -> list[str]:
        """Those that a client may give. They are only shown or searched; an environment's code could open them."""
        config = self.agent.config
        own_documents = {"documents"} if "search" in config.tools and not config.documents else set()
        names = set() if config.environment else placeholders(config) | own_documents
        return sorted(names - _SERVERS_OWN - set(self.columns))

    def task(self, messages: list[Message], columns: Mapping[str, Any]) -> Task:
        if closed := sorted(set(columns) - set(self.open_columns)):
            raise Refusal(
                f"`{excerpt(closed[0])}` is no column that a request may set. "
                f"This agent takes: {', '.join(self.open_columns) or 'none'}.",
                param="columns",
            )
        return _task(messages, {**columns, **self.columns})

    def client_tools(self, offered: Sequence[Function]) -> ClientTools:
        """Kept, since finding a template's tool format takes longer than the rest of a request's work."""
        key = repr(offered)
        tools = self._tool_sets.pop(key, None) or ClientTools(self.agent.chat, offered, self.toolbox)
        self._tool_sets[key] = tools
        if len(self._tool_sets) > _CACHED_TOOL_SETS:
            del self._tool_sets[next(iter(self._tool_sets))]
        return tools
