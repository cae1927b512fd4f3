"""What a tool is, and running a call to one."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError

from ...verifiers.task import Task
from ..episode import Call

_MAX_OBSERVATION_CHARACTERS = 2000


class ToolError(Exception):
    """The call was wrong, and the model is told why. Any other exception from a tool is a fault of ours."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[BaseModel]
    run: Callable[[Task, Any], Awaitable[str]]
    """Takes the task and an instance of `arguments`."""

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments, without what only costs tokens."""
        schema = self.arguments.model_json_schema()
        for field in schema["properties"].values():
            field.pop("title", None)
        return {key: schema[key] for key in ("type", "properties", "required", "$defs") if key in schema}

    @property
    def schema(self) -> dict[str, Any]:
        """As chat templates take it."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class Attempt:
    """A call as the model wrote it."""

    name: str
    arguments: dict[str, Any]
    problem: str | None = None
    """Why it could not be read, if so."""


async def run_call(attempt: Attempt, tools: Mapping[str, Tool], task: Task) -> Call:
    try:
        arguments = _checked_arguments(attempt, tools)
        observation, ok = await tools[attempt.name].run(task, arguments), True
    except ToolError as error:
        observation, ok = str(error), False
    return Call(attempt.name, attempt.arguments, shorten(observation, _MAX_OBSERVATION_CHARACTERS), ok)


def _checked_arguments(attempt: Attempt, tools: Mapping[str, Tool]) -> BaseModel:
    if attempt.problem:
        raise ToolError(attempt.problem)
    if attempt.name not in tools:
        raise ToolError(f"there is no tool named {attempt.name!r}; the tools are: {', '.join(tools)}")
    try:
        # Going through JSON refuses lone surrogates and deep nesting, on which a tool might crash.
        return tools[attempt.name].arguments.model_validate_json(json.dumps(attempt.arguments, default=str))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, item['loc'])) or 'arguments'}: {item['msg']}" for item in error.errors())
        raise ToolError(f"wrong arguments for {attempt.name}: {'; '.join(problems)}") from error


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
