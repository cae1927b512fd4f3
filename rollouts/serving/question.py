"""A chat request, read strictly: a parameter is honoured or refused."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from ...verifiers.text import excerpt
from ..engine import HIGHEST_TEMPERATURE, LOWEST_TEMPERATURE
from .limits import MAX_MESSAGES, MAX_STOP_CHARACTERS, MAX_STOPS, MAX_TOOLS, Refusal, read_object

# Clients send these by habit, and at these values they ask for nothing.
_NEUTRAL = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "top_logprobs": 0,
    "logit_bias": {},
    "response_format": {"type": "text"},
    "modalities": ["text"],
    "service_tier": "auto",
    "store": False,
}
# These describe the caller, and change no answer.
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("only text is supported")
    return "\n".join(part["text"] for part in content)


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        return (
            {key: value for key, value in values.items() if value is not None} if isinstance(values, dict) else values
        )


class _Echo(_Part):
    """Clients send a reply back with whatever their library added to it."""

    model_config = ConfigDict(extra="ignore")


class _Called(_Echo):
    name: str
    arguments: Annotated[
        dict[str, Any],
        BeforeValidator(lambda text: read_object(text or "{}", "A call's `arguments`") if type(text) is str else text),
    ] = Field(default_factory=dict)


class ToolCall(_Echo):
    id: str
    function: _Called


class Said(_Echo):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_joined)] = ""
    tool_calls: list[ToolCall] = Field(default_factory=list, max_length=MAX_TOOLS)
    tool_call_id: str = ""


class _Parameters(_Part):
    """The parts of a JSON Schema that a prompt is written from."""

    model_config = ConfigDict(extra="allow")

    properties: dict[str, dict[str, Any] | bool] = Field(default_factory=dict)
    required: list[str] = Field(default_factory=list)
    definitions: dict[str, Any] = Field(default_factory=dict, alias="$defs")


class Function(_Part):
    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)
    strict: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.strict:
            raise ValueError("`strict` is not supported, since calls are not held to the schema")
        fields = _Parameters.model_validate(self.parameters).properties.values()
        if any(not isinstance(field.get("enum", []), list) for field in fields if isinstance(field, dict)):
            raise ValueError("an `enum` must be a list")
        return self


class _OfferedTool(_Part):
    type: Literal["function"]
    function: Function


class _StreamOptions(_Part):
    include_usage: bool = False


class Question(_Part):
    messages: list[Said] = Field(min_length=1, max_length=MAX_MESSAGES)
    model: str = ""
    temperature: float = Field(default=0, ge=0, le=HIGHEST_TEMPERATURE)
    top_p: float = Field(default=1, ge=0, le=1)
    seed: int | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=MAX_STOP_CHARACTERS)]],
        BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
    ] = Field(default_factory=list, max_length=MAX_STOPS)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    tools: list[_OfferedTool] = Field(default_factory=list, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    columns: dict[str, Any] = Field(default_factory=dict)
    """Values for the placeholders in the agent's templates."""

    @property
    def greedy(self) -> bool:
        return self.temperature < LOWEST_TEMPERATURE or self.top_p == 0

    @property
    def last_user(self) -> int:
        return max(index for index, message in enumerate(self.messages) if message.role == "user")

    @field_validator("tools")
    @classmethod
    def _check_names(cls, tools: list[_OfferedTool]) -> list[_OfferedTool]:
        if len({tool.function.name for tool in tools}) < len(tools):
            raise ValueError("two tools have the same name")
        return tools

    @field_validator("messages")
    @classmethod
    def _check_order(cls, messages: list[Said]) -> list[Said]:
        if messages[-1].role not in ("user", "tool") or not any(message.role == "user" for message in messages):
            raise ValueError("they must hold a user's message, and end with one or with a tool's result")
        unanswered: list[str] = []
        for number, message in enumerate(messages):
            if message.role == "tool":
                if message.tool_call_id not in unanswered:
                    raise ValueError(f"message {number} answers no call of the assistant's message before it")
                unanswered.remove(message.tool_call_id)
            elif unanswered:
                break
            if message.tool_calls and message.role != "assistant":
                raise ValueError(f"message {number} has tool calls, and is not the assistant's")
            unanswered += [call.id for call in message.tool_calls]
        if unanswered:
            raise ValueError(f"the call {excerpt(unanswered[0])} is not followed by a `tool` message with its result")
        return messages


def read_question(values: dict[str, Any]) -> Question:
    asked = {
        key: value
        for key, value in values.items()
        if key not in _LABELS and not (key in _NEUTRAL and value == _NEUTRAL[key])
    }
    try:
        return Question.model_validate(asked)
    except ValidationError as error:
        problem = error.errors()[0]
    name = excerpt(".".join(map(str, problem["loc"])))
    if problem["type"] == "extra_forbidden":
        raise Refusal(f"`{name}` is not supported. Leave it out.", code="unsupported_parameter", param=name)
    raise Refusal(f"`{name}`: {problem['msg'].removeprefix('Value error, ')}.", param=name)
