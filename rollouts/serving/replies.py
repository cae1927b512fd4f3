"""Replies in the shapes that OpenAI's clients read."""

import json
import secrets
import time
from typing import Any

from ..episode import version_of
from .answering import Reply
from .version import Version

Json = dict[str, Any]


class Envelope:
    """What every part of one reply says: above all, which version answered."""

    def __init__(self, name: str, version: Version) -> None:
        self._fields = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": f"{name}@{version.name}",
            "system_fingerprint": version_of(version.adapter),
        }

    def completion(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.content or (None if reply.calls else "")}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = _calls(reply)
        choice = {"index": 0, "message": message, "finish_reason": reply.finish, "logprobs": None}
        return {**self._fields, "object": "chat.completion", "choices": [choice], "usage": _usage(reply)}

    def chunk(self, delta: Json, finish: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None}
        return {**self._fields, "object": "chat.completion.chunk", "choices": [choice]}

    def last_chunks(self, reply: Reply, with_usage: bool) -> list[Json]:
        calls = [self.chunk({"tool_calls": [{"index": index, **call}]}) for index, call in enumerate(_calls(reply))]
        usage = [self.chunk({}) | {"choices": [], "usage": _usage(reply)}] if with_usage else []
        return [*calls, self.chunk({}, reply.finish), *usage]


def model_card(name: str, version: Version, created: int) -> Json:
    return {
        "id": name,
        "object": "model",
        "created": created,
        "owned_by": "weightloop",
        "version": version.name,
        "max_model_len": version.agent.engine.context_length,
        "tools": [tool.schema for tool in version.toolbox],
    }


def error_body(message: str, status: int, code: str, param: str | None = None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def _calls(reply: Reply) -> list[Json]:
    return [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.function.name, "arguments": json.dumps(call.function.arguments, default=str)},
        }
        for call in reply.calls
    ]


def _usage(reply: Reply) -> Json:
    read, written = reply.prompt_tokens, reply.completion_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
