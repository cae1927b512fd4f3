"""The user's typed Python functions as tools."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from ...verifiers.base import InputError
from ...verifiers.task import Task
from .tool import Tool, ToolError
from .user_calls import UserCodeError, as_text

logger = logging.getLogger(__name__)


class TypedFunction:
    """What a function's signature and docstring tell the model, and calling it with what the model wrote."""

    def __init__(self, name: str, function: Callable[..., Any], place: str) -> None:
        from transformers.utils.chat_template_utils import parse_google_format_docstring

        self.name = name
        self._has_raised = False
        description, notes, _ = parse_google_format_docstring(inspect.getdoc(function) or "")
        if not description:
            raise InputError(f"{place} has no docstring. Add one, since it tells the model what the tool does.")
        try:
            self._arguments = _arguments_model(function, notes or {})
            self._arguments.model_json_schema()
        except Exception as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise InputError(
                f"{place} cannot be a tool: {cause}. Each parameter needs a name and a type that JSON can hold."
            ) from error
        self._description = description

    def tool(self, call: Callable[[dict[str, Any]], Awaitable[Any]]) -> Tool:
        """`call` runs the function described, or the same method of another instance."""

        async def run(task: Task, arguments: BaseModel) -> str:
            fields = type(arguments).model_fields
            given = {str(fields[key].alias): value for key, value in arguments if key in arguments.model_fields_set}
            try:
                return as_text(await call(given))
            except UserCodeError as error:
                if not self._has_raised:  # The model alone would otherwise see a bug in the tool.
                    self._has_raised = True
                    message = "The tool %s raised, and the model was told. Only this first time is shown.\n%s"
                    logger.warning(message, self.name, error.trace)
                raise ToolError(error.message) from error

        return Tool(self.name, self._description, self._arguments, run)


def _arguments_model(function: Callable[..., Any], notes: dict[str, str]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.annotation is parameter.empty:
            raise TypeError(f"`{name}` has no type")
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"`{name}` is positional-only")
        described: dict[str, Any] = {"description": notes[name]} if name in notes else {}
        default = ... if parameter.default is parameter.empty else parameter.default
        # By alias, since pydantic keeps names such as `schema` and `_id` for itself.
        fields[f"field{len(fields)}"] = (parameter.annotation, Field(default, alias=name, **described))
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
