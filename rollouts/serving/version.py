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

_CACHED_TOOL_SETS = 16


async def ungraded(task: Task, answer: str) -> Verdict:
    return Verdict(None, "a served answer has no reference")


def _servers_own(columns: Mapping[str, Any]) -> set[str]:
    """A database is a path or a URL, and its schema is read from it."""
    return {"prompt", "database", *columns, *(["schema"] if "database" in columns else [])}


def unfilled_columns(config: AgentConfig, columns: Mapping[str, Any]) -> set[str]:
    """Those that the agent shows or searches, and the server does not give."""
    own_documents = {"documents"} if "search" in config.tools and not config.documents else set()
    return (placeholders(config) | own_documents) - _servers_own(columns)


def blank_task(config: AgentConfig, columns: Mapping[str, Any]) -> Task:
    """Its question, and each column that is not given, is its own placeholder."""
    unfilled = unfilled_columns(config, columns)
    blanks = {name: [f"{{{name}}}"] if name == "documents" else f"{{{name}}}" for name in unfilled}
    return _task([{"role": "user", "content": "{prompt}"}], {**blanks, **columns})


def _task(messages: list[Message], columns: Mapping[str, Any]) -> Task:
    # With one id for all, the agent keeps one prompt, not its last thousand.
    return Task("request", "request", messages, "", columns, origin="the request", row=columns)


def database_needs(config: AgentConfig) -> set[str]:
    """Of `database` and `schema`."""
    opened = set(DATABASE_TOOLS) & set(config.tools) or (config.constraints and config.constraints.need_database)
    return {"schema", "database"} & placeholders(config) | ({"database"} if opened else set())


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
        return [] if config.environment else sorted(unfilled_columns(config, self.columns))

    def task(self, messages: list[Message], columns: Mapping[str, Any]) -> Task:
        if closed := sorted(set(columns) - set(self.open_columns)):
            raise Refusal(
                f"`{excerpt(closed[0])}` is no column that a request may set. "
                f"This agent takes: {', '.join(self.open_columns) or 'none'}.",
                param="columns",
            )
        # Braces around other words, as in {first name}, may be only text.
        if missing := [name for name in self.open_columns if name not in columns and name.isidentifier()]:
            raise Refusal(
                f"The agent needs `{missing[0]}`. Send it in `columns`, or start with --column {missing[0]}=TEXT.",
                param="columns",
            )
        return _task(messages, {**columns, **self.columns})

    def client_tools(self, offered: Sequence[Function]) -> ClientTools:
        """Kept, since finding a template's tool format takes longer than the rest of a request's work."""
        key = repr(offered)
        constraints = self.agent.config.constraints
        tools = self._tool_sets.pop(key, None) or ClientTools(self.agent.chat, offered, self.toolbox, constraints)
        self._tool_sets[key] = tools
        if len(self._tool_sets) > _CACHED_TOOL_SETS:
            del self._tool_sets[next(iter(self._tool_sets))]
        return tools
