"""What a tool is, and running a call to one."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from ...verifiers.task import Task
from ..episode import Call

MAX_OBSERVATION_CHARACTERS = 2000
_JSON_OBJECT = TypeAdapter(dict[str, Any])


class ToolError(Exception):
    """The call was wrong, and the model is told why. Any other exception from a tool is a fault of ours."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[BaseModel] | dict[str, Any]
    """A pydantic model, or a JSON Schema."""
    run: Callable[[Task, Any], Awaitable[str]]
    """Takes the task and the checked arguments: an instance of the model, or a dict."""
    fence: str | None = None
    """The language of the text protocol's block, where the name will not do."""

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: Mapping[str, Any] | None,
        run: Callable[[Task, dict[str, Any]], Awaitable[str]],
    ) -> "Tool":
        schema = dict(parameters or {})
        schema.setdefault("type", "object")
        schema.setdefault("properties", {})
        return cls(name, description, schema, run)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments; a model's, without what only costs tokens."""
        if isinstance(self.arguments, dict):
            return self.arguments
        schema = self.arguments.model_json_schema()
        for field in schema["properties"].values():
            field.pop("title", None)
        return {key: schema[key] for key in ("type", "properties", "required", "$defs") if key in schema}

    @property
    def schema(self) -> dict[str, Any]:
        """As chat templates take it."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def checked(self, arguments: dict[str, Any]) -> Any:
        """What `run` takes."""
        # Going through JSON refuses lone surrogates and deep nesting, on which a tool might crash.
        text = json.dumps(arguments, default=str)
        try:
            if not isinstance(self.arguments, dict):
                return self.arguments.model_validate_json(text)
            values = _JSON_OBJECT.validate_json(text)
        except ValidationError as error:
            raise self._wrong((item["loc"], item["msg"]) for item in error.errors()) from error
        if problems := [(error.absolute_path, error.message) for error in self._validator.iter_errors(values)]:
            raise self._wrong(problems)
        return values

    @cached_property
    def _validator(self) -> Any:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        # With a registry of its own, it fetches no `$ref` from the network.
        return validator_for(self.parameters, Draft202012Validator)(self.parameters, registry=Registry())

    def _wrong(self, problems: Iterable[tuple[Iterable[str | int], str]]) -> ToolError:
        lines = (f"{'.'.join(map(str, place)) or 'arguments'}: {problem}" for place, problem in problems)
        return ToolError(f"wrong arguments for {self.name}: {'; '.join(lines)}")


@dataclass(frozen=True)
class Attempt:
    """A call as the model wrote it."""

    name: str
    arguments: dict[str, Any]
    problem: str | None = None
    """Why it could not be read, if so."""


async def run_call(attempt: Attempt, tools: Mapping[str, Tool], task: Task) -> Call:
    try:
        tool = _tool_for(attempt, tools)
        observation, ok = await tool.run(task, tool.checked(attempt.arguments)), True
    except ToolError as error:
        observation, ok = str(error), False
    return Call(attempt.name, attempt.arguments, shorten(observation, MAX_OBSERVATION_CHARACTERS), ok)


def _tool_for(attempt: Attempt, tools: Mapping[str, Tool]) -> Tool:
    if attempt.problem:
        raise ToolError(attempt.problem)
    if attempt.name not in tools:
        raise ToolError(f"there is no tool named {attempt.name!r}; the tools are: {', '.join(tools)}")
    return tools[attempt.name]


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
