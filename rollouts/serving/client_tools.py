"""A conversation in which the client runs the tools, written as the agent loop would have written it."""

import json
import re
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

from ...verifiers.task import Message, Task
from ...verifiers.text import after_thinking
from ..chat import STAND_IN, ChatFormat
from ..constraints.calls import constrainable_protocol
from ..constraints.config import Constraints
from ..constraints.rules import rules_for
from ..episode import Call
from ..tools.descriptions import only_text_parameter
from ..tools.tool import Tool
from ..tools.toolbox import Toolbox
from .question import Function, Said

_REMEMBERED_TOKENS = 1 << 22
_ERROR = "Error: "
_CALL_OPENING = re.compile(r"<[^<>]+>|\[[A-Z_]+\]|.")


class ClientTools:
    def __init__(
        self, chat: ChatFormat, offered: Sequence[Function], own: Toolbox, constraints: Constraints | None = None
    ) -> None:
        """A tool that is offered just as the agent has it is shown as the agent's is."""
        tools = [Tool.from_schema(tool.name, tool.description, tool.parameters, _run_by_client) for tool in offered]
        self._tools = {tool.name: next((mine for mine in own if mine.schema == tool.schema), tool) for tool in tools}
        shown = list(self._tools.values())
        self.protocol = constrainable_protocol(chat, shown, constraints)
        self.rules = rules_for(constraints, chat, self.protocol, shown)
        self.call_starts = [f"```{tool.fence or tool.name}" for tool in self._tools.values()]
        if self.protocol.schemas:
            question = {"role": "user", "content": "?"}
            call = self.protocol.exchange([Call("probe", {}, "", ok=True)])[0]
            texts = [
                chat.render([question, m], reply=False) for m in (call, {"role": "assistant", "content": STAND_IN})
            ]
            written = after_thinking(texts[0][len(commonprefix(texts)) :])  # noqa: RUF071
            self.call_starts = _CALL_OPENING.findall(written or "")[:1]

    def messages(self, said: Sequence[Said]) -> list[Message]:
        messages: list[Message] = []
        for index, message in enumerate(said):
            if message.tool_calls:
                calls = answered_calls(said[index : index + 1 + len(message.tool_calls)])
                stand_in, *results = self.protocol.exchange(calls)
                messages += [self._asking(message.content, calls, stand_in), *results]
            elif message.role != "tool":
                role = "system" if message.role == "developer" else message.role
                messages.append({"role": role, "content": message.content})
        return messages

    def _asking(self, content: str, calls: Sequence[Call], stand_in: Message) -> Message:
        if not self.protocol.schemas:
            return {**stand_in, "content": "\n".join(filter(None, [content, "".join(map(self._block, calls))]))}
        functions = ({"name": call.name, "arguments": call.arguments} for call in calls)
        written = [{**stand_in["tool_calls"][0], "function": function} for function in functions]
        return {**stand_in, "content": content, "tool_calls": written}

    def _block(self, call: Call) -> str:
        tool = self._tools.get(call.name)
        body = call.arguments.get(only_text_parameter(tool) or "") if tool else None
        if not isinstance(body, str):
            body = json.dumps(call.arguments, ensure_ascii=False)
        return f"```{(tool and tool.fence) or call.name}\n{body}\n```\n"


def answered_calls(exchange: Sequence[Said]) -> list[Call]:
    """Of an assistant's message and the results after it, in the order of the calls."""
    asking, *results = exchange
    contents = {result.tool_call_id: result.content for result in results}
    return [
        Call(call.function.name, call.function.arguments, text.removeprefix(_ERROR), ok=not text.startswith(_ERROR))
        for call in asking.tool_calls
        for text in [contents[call.id]]
    ]


async def _run_by_client(task: Task, arguments: dict[str, Any]) -> str:
    raise RuntimeError("a client's tool is never run here")


class SampledTurns:
    """Conversations that wait for a client's results, as tokens: text would not give back those that were sampled."""

    def __init__(self) -> None:
        self._tokens: OrderedDict[str, array[int]] = OrderedDict()
        self._size = 0

    def keep(self, key: str, tokens: Sequence[int]) -> None:
        self._tokens[key] = array("i", tokens)
        self._size += len(tokens)
        while self._size > _REMEMBERED_TOKENS:
            self._size -= len(self._tokens.popitem(last=False)[1])

    def find(self, key: str) -> list[int] | None:
        return self._tokens[key].tolist() if key in self._tokens else None
