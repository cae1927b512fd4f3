"""How calls and results are written: in the chat template's own format, or as fenced blocks where it has none."""

import copy
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from ..verifiers.base import InputError
from ..verifiers.task import Message
from .chat import STAND_IN, ChatFormat, ToolSchema
from .episode import Call
from .prompts import with_instructions
from .tools.descriptions import describe_body, describe_tool, only_text_parameter
from .tools.tool import Attempt, Tool


class ToolProtocol(Protocol):
    schemas: Sequence[ToolSchema]
    """For the chat template's `tools`."""
    stop_texts: tuple[str, ...]

    def introduce(self, messages: list[Message]) -> list[Message]:
        """The opening messages, with whatever the model must be told beyond `schemas`."""
        ...

    def ends_turn(self, text: str) -> bool:
        """Whether a turn is over that a stop text interrupted here."""
        ...

    def parse(self, text: str) -> list[Attempt]:
        """The calls in what follows a finished turn's thinking. With none, that text is the answer."""
        ...

    def exchange(self, calls: Sequence[Call]) -> list[Message]:
        """An assistant message with `STAND_IN` for the sampled turn, then the results."""
        ...


def choose_protocol(chat: ChatFormat, tools: Sequence[Tool]) -> ToolProtocol:
    native = NativeProtocol.detect(chat, tools) if tools else None
    return native or TextProtocol(tools)


class TextProtocol:
    """A call is a fenced block whose language names the tool. With no tools, it finds no calls and adds nothing."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.fence or tool.name: tool for tool in tools}
        self.schemas: Sequence[ToolSchema] = ()
        self.stop_texts: tuple[str, ...] = ("\n```\n",) if tools else ()
        names = "|".join(map(re.escape, sorted(self._tools, key=len, reverse=True))) or "(?!)"
        self._block = re.compile(
            rf"```(?P<name>{names})(?![\w-])(?:[ \t\r]*\n(?P<body>.*?)^```[ \t\r]*$)?", re.DOTALL | re.MULTILINE
        )

    def introduce(self, messages: list[Message]) -> list[Message]:
        if not self._tools:
            return messages
        lines = [describe_tool(tool, fence) for fence, tool in self._tools.items()]
        block = "such a block" if any(tool.fence for tool in self._tools.values()) else "a block"
        return with_instructions(messages, "\n".join([*lines, f"Read the result, then answer without {block}."]))

    def ends_turn(self, text: str) -> bool:
        return any(block["body"] is not None for block in self._block.finditer(text))

    def parse(self, text: str) -> list[Attempt]:
        blocks = list(self._block.finditer(text))
        # Beside a whole block, an unclosed opening is only a mention, as in the instructions themselves.
        attempts = [self._read(block["name"], block["body"]) for block in blocks if block["body"] is not None]
        if blocks and not attempts:
            return [Attempt("", {}, f"write ```{blocks[0]['name']}, the call and ``` each on lines of their own")]
        return attempts

    def exchange(self, calls: Sequence[Call]) -> list[Message]:
        results = (f"Result:\n{call.observation}" if call.ok else f"Error: {call.observation}" for call in calls)
        return [{"role": "assistant", "content": STAND_IN}, {"role": "user", "content": "\n\n".join(results)}]

    def _read(self, fence: str, body: str) -> Attempt:
        tool = self._tools[fence]
        if parameter := only_text_parameter(tool):
            return Attempt(tool.name, {parameter: body.removesuffix("\n")})
        with suppress(ValueError, RecursionError):
            if isinstance(arguments := json.loads(body.strip() or "{}"), dict):
                return Attempt(tool.name, arguments)
        return Attempt("", {}, f"a ```{fence} block must hold {describe_body(tool)}")


class NativeProtocol:
    """The chat template writes tools and results, and transformers' response parser reads the calls."""

    def __init__(
        self, tools: Sequence[Tool], response_template: dict[str, Any], end_of_turn: str, call_markers: Sequence[str]
    ) -> None:
        self.schemas: Sequence[ToolSchema] = [tool.schema for tool in tools]
        self.stop_texts: tuple[str, ...] = ()
        self._response_template = response_template
        self._end_of_turn = end_of_turn
        self._call_markers = call_markers

    @classmethod
    def detect(cls, chat: ChatFormat, tools: Sequence[Tool]) -> "NativeProtocol | None":
        """None unless the template shows tools, calls and results, and a call that it writes can be read back."""
        question = {"role": "user", "content": "?"}
        call, result = _native_exchange([Call("probe", {}, "probe_result", ok=True)])
        try:
            shown = chat.render([question, call, result], [tool.schema for tool in tools])
            after_call = chat.tokens_after_stand_in([question, call, result])
            with_call = chat.render([question, call], reply=False)
        except InputError:
            return None
        end_of_turn = next((token for token in after_call if token in chat.stop_ids), None)
        if end_of_turn is None or "probe_result" not in shown or tools[0].name not in shown:
            return None

        response_template = _response_template(chat.tokenizer)
        try:
            read_back = chat.tokenizer.parse_response("", response_template, prefix=with_call)
        except ValueError:
            return None
        if [item["function"] for item in read_back.get("tool_calls", ())] != [call["tool_calls"][0]["function"]]:
            return None

        with_answer = chat.render([question, {"role": "assistant", "content": "!"}], reply=False)
        markers = (set(chat.encode_markup(with_call)) - set(chat.encode_markup(with_answer))) & chat.control_ids
        return cls(tools, response_template, chat.decode([end_of_turn]), [chat.decode([token]) for token in markers])

    def introduce(self, messages: list[Message]) -> list[Message]:
        return messages

    def ends_turn(self, text: str) -> bool:
        return False

    def parse(self, text: str) -> list[Attempt]:
        from transformers.utils.chat_parsing import ResponseParser

        # `parse_response` would close an unclosed call, so the parser is only fed, never finalised. The last
        # character tells it that a closing delimiter cannot grow any further.
        parser = ResponseParser(self._response_template, prefix="", tools=list(self.schemas))
        try:
            events = [event for event in parser.feed(f"{text}{self._end_of_turn}.") if event["field"] == "tool_calls"]
        except (ValueError, TypeError, KeyError, RecursionError):
            return [_MALFORMED]
        attempts = []
        for value in (event["value"] for event in events if event["type"] == "region_close"):
            attempts += map(_read_native_call, value if isinstance(value, list) else [value])
        if events and events[-1]["type"] != "region_close":
            attempts.append(Attempt("", {}, "the tool call was not closed"))
        if not attempts and any(marker in text for marker in self._call_markers):
            return [_MALFORMED]
        return attempts

    def exchange(self, calls: Sequence[Call]) -> list[Message]:
        return _native_exchange(calls)


_MALFORMED = Attempt("", {}, "the tool call is malformed")


def _read_native_call(value: Any) -> Attempt:
    match value:
        case {"function": {"name": str(name), "arguments": dict(arguments)}}:
            return Attempt(name, arguments)
        case {"function": {"name": str(name), **rest}} if rest.get("arguments") is None:
            return Attempt(name, {})
    return _MALFORMED


def _native_exchange(calls: Sequence[Call]) -> list[Message]:
    # One stand-in call serves for all, since some templates refuse several. Some insist on an id of nine characters.
    call_id = "call00000"
    function = {"name": calls[0].name or "unknown", "arguments": {"text": STAND_IN}}
    results = [
        {
            "role": "tool",
            "name": call.name or "unknown",
            "tool_call_id": call_id,
            "content": call.observation if call.ok else f"Error: {call.observation}",
        }
        for call in calls
    ]
    stand_in = {"id": call_id, "type": "function", "function": function}
    return [{"role": "assistant", "content": "", "tool_calls": [stand_in]}, *results]


def _response_template(tokenizer: Any) -> dict[str, Any]:
    if own := getattr(tokenizer, "response_template", None):
        return own
    from trl.chat_template_utils import add_response_schema, qwen3_template

    try:
        described: Any = add_response_schema(copy.copy(tokenizer))
    except ValueError:
        # TRL knows templates only by their exact text, and most edited ones keep Qwen's <tool_call> format.
        return qwen3_template
    return described.response_template
