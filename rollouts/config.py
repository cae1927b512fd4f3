"""The settings of the agent around a model."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from ..verifiers.base import Settings
from ..verifiers.task import Message

# These would change what `apply_chat_template` does, not what the template sees.
_RESERVED_ARGUMENTS = {"messages", "conversation", "tools", "tokenize", "add_generation_prompt", "chat_template"}


class AgentConfig(Settings):
    system: str | None = None
    """Template for the system message."""
    prompt: str = "{prompt}"
    """Template for the task's last user message. Both templates may use `{schema}` and the task's columns."""
    examples: list[Message] = Field(default_factory=list)
    """Few-shot turns, placed after the system message."""
    tools: list[Literal["sql"]] = Field(default_factory=list)
    max_turns: PositiveInt = 4
    max_turn_tokens: PositiveInt = 512
    """Sampled tokens in one turn, thinking aside."""
    max_thinking_tokens: PositiveInt = 1024
    """In one turn. At this cap the thinking is closed, and the model goes on to answer."""
    max_tokens: PositiveInt = 4096
    """Sampled tokens in one episode, thinking included."""
    template_arguments: dict[str, Any] = Field(default_factory=dict)
    """Passed to the chat template, such as `enable_thinking: false`."""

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
    def _check_turns(self) -> Self:
        if self.tools and self.max_turns < 2:
            raise ValueError("with tools, max_turns must be at least 2: one turn to call and one to answer")
        return self
