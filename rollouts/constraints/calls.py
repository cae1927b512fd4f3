"""How a constrained call is written: what stands around its arguments, and which arguments are allowed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from ...verifiers.base import InputError
from ...verifiers.text import after_thinking
from ..chat import STAND_IN, ChatFormat
from ..episode import Call
from ..protocols import TextProtocol, ToolProtocol, choose_protocol
from ..tools.descriptions import only_text_parameter
from ..tools.tool import Tool
from .config import Constraint, Constraints

_NAME = "probe"


@dataclass(frozen=True)
class NativeCall:
    """The chat template's own call: `opening`, the name, `middle`, the arguments as JSON, and `closing`."""

    opening: str
    middle: str
    closing: str

    @classmethod
    def of(cls, chat: ChatFormat, protocol: ToolProtocol) -> "NativeCall | None":
        """None for fenced blocks, and for a template that does not write arguments as JSON."""
        if not protocol.schemas:
            return None
        question, call = {"role": "user", "content": "?"}, protocol.exchange([Call(_NAME, {}, "", ok=True)])[0]
        texts = [chat.render([question, said], reply=False) for said in (call, {"role": "assistant", "content": "!"})]
        written = after_thinking(texts[0][len(commonprefix(texts)) :]) or ""  # noqa: RUF071
        before, found, closing = written.partition(json.dumps({"text": STAND_IN}))
        for token in chat.stop_ids:
            closing = closing.partition(chat.decode([token]))[0]
        opening, named, middle = before.partition(_NAME)
        return cls(opening, middle, closing) if found and named and opening else None


def constrainable_protocol(chat: ChatFormat, tools: Sequence[Tool], constraints: Constraints | None) -> ToolProtocol:
    """Fenced blocks take the place of a template's own calls where those cannot be held to the constraints."""
    protocol = choose_protocol(chat, tools)
    if not constraints or not protocol.schemas:
        return protocol
    # A user's grammar says nothing of how its text is escaped in a JSON string.
    has_grammar = any(constraint.grammar is not None for constraint in constraints.tools.values())
    return protocol if NativeCall.of(chat, protocol) and not has_grammar else TextProtocol(tools)


def require_known(constraints: Constraints | None, tools: Sequence[Tool]) -> None:
    names = [tool.name for tool in tools]
    if unknown := [name for name in (constraints.tools if constraints else ()) if name not in names]:
        raise InputError(f"agent.constraints.tools: `{unknown[0]}` is not among the agent's tools: {names}.")


def require_fit(tool: Tool, constraint: Constraint) -> None:
    is_text = only_text_parameter(tool) is not None
    if is_text == (constraint.json_schema is not None):
        cure = "takes one text. Use regex, grammar or sql" if is_text else "does not take one text. Use json_schema"
        raise InputError(f"agent.constraints.tools.{tool.name}: the tool {cure}.")


def arguments_schema(tool: Tool, schema: dict[str, Any]) -> dict[str, Any]:
    """The tool's own and the user's together."""
    own = {"additionalProperties": False, **tool.parameters}
    shared = {key: {**own.get(key, {}), **schema[key]} for key in ("$defs", "x-guidance") if key in schema}
    users = {key: value for key, value in schema.items() if key not in shared}
    return own | shared | {"allOf": [*own.get("allOf", ()), users]}
