"""The settings of the agent around a model."""

from typing import Any, Self

from pydantic import ConfigDict, Field, PositiveInt, field_validator, model_validator

from ..verifiers.base import Settings
from ..verifiers.paths import FunctionName, LocalPath
from ..verifiers.task import Message
from .constraints.config import Constraints
from .tools.mcp_config import McpServer

DATABASE_TOOLS = ("sql", "list_tables", "describe_table")
BUILT_IN_TOOLS = (*DATABASE_TOOLS, "python", "calculator", "search")

# These would change what `apply_chat_template` does, not what the template sees.
_RESERVED_ARGUMENTS = {"messages", "conversation", "tools", "tokenize", "add_generation_prompt", "chat_template"}


class AgentConfig(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)  # What is refused may be a secret.

    system: str | None = None
    """Template for the system message."""
    prompt: str = "{prompt}"
    """Template for the task's last user message. Both templates may use `{schema}` and the task's columns."""
    examples: list[Message] = Field(default_factory=list)
    """Few-shot turns, placed after the system message."""
    tools: list[FunctionName] = Field(default_factory=list)
    """Built-in tools by name, and the user's functions as `file.py:name`."""
    documents: LocalPath | None = None
    """The folder or file that `search` looks through; without it, each task's `documents` column."""
    mcp: list[McpServer] = Field(default_factory=list)
    environment: FunctionName | None = None
    """A class as TRL's `environment_factory` takes it."""
    tool_timeout: float = Field(default=60.0, gt=0, le=3600)
    """Seconds for one call to the user's function, environment or MCP server."""
    max_turns: PositiveInt = 4
    max_turn_tokens: PositiveInt = 512
    """Sampled tokens in one turn, thinking aside."""
    max_thinking_tokens: PositiveInt = 1024
    """In one turn. At this cap the thinking is closed, and the model goes on to answer."""
    max_tokens: PositiveInt = 4096
    """Sampled tokens in one episode, thinking included."""
    max_total_tokens: PositiveInt | None = None
    """All the tokens of one episode: the prompt, the turns and the results."""
    max_tool_calls: PositiveInt | None = None
    """In one episode, failed ones included."""
    template_arguments: dict[str, Any] = Field(default_factory=dict)
    """Passed to the chat template, such as `enable_thinking: false`."""
    constraints: Constraints | None = None
    """On tool arguments and on the final answer."""

    @property
    def has_tools(self) -> bool:
        return bool(self.tools or self.mcp or self.environment)

    @field_validator("tools")
    @classmethod
    def _check_tools(cls, tools: list[str]) -> list[str]:
        if unknown := [name for name in tools if ":" not in name and name not in BUILT_IN_TOOLS]:
            raise ValueError(f"`{unknown[0]}` is no tool. Use {', '.join(BUILT_IN_TOOLS)}, or file.py:name for yours")
        return list(dict.fromkeys(tools))

    @field_validator("examples")
    @classmethod
    def _check_examples(cls, examples: list[Message]) -> list[Message]:
        for number, message in enumerate(examples, 1):
            if message.get("role") not in ("user", "assistant", "tool"):
                raise ValueError(f"message {number} needs a `role`: user, assistant or tool")
            if not isinstance(message.get("content"), str):
                raise ValueError(f"message {number} needs text as its `content`; put quotes around a number")
        return examples

    @field_validator("template_arguments")
    @classmethod
    def _check_template_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(_RESERVED_ARGUMENTS & arguments.keys()):
            raise ValueError(f"the agent sets `{reserved[0]}` itself; remove it")
        return arguments

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.has_tools and self.max_turns < 2:
            raise ValueError("with tools, max_turns must be at least 2: one turn to call and one to answer")
        if self.documents and "search" not in self.tools:
            raise ValueError("`documents` is for the search tool. Add search to `tools`")
        return self
