"""Prompts and replies, as text or in TRL's conversational formats."""

import re
from itertools import takewhile
from typing import Any

from ..task import Message
from ..text import excerpt
from .row import Row

ROLES = ("system", "user", "assistant", "tool")

_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']\s*:""")


def read_prompt(row: Row, key: str) -> str | None:
    """Returns the reply that ends a whole conversation, if it is one."""
    prompt = _text_or_messages(row, key)
    if isinstance(prompt, str):
        row.ask(prompt.strip())
    else:
        row.messages = prompt
    reply = None
    if key.strip().casefold() == "messages" and len(row.messages) > 1 and row.messages[-1]["role"] == "assistant":
        reply = row.messages.pop()["content"]
    _require_question(row, key)
    return reply


def read_preference(row: Row, chosen_key: str, rejected_key: str) -> str:
    """The prompt is what the two conversations share. Returns the chosen reply."""
    chosen, rejected = _text_or_messages(row, chosen_key), _text_or_messages(row, rejected_key)
    if isinstance(chosen, str) or isinstance(rejected, str):
        raise row.lacks("prompt", "In plain text it cannot be told from the replies, so give it a column.")
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(chosen[:-1], rejected, strict=False))
    row.messages = [message for message, _ in pairs]
    _require_question(row, chosen_key)
    return chosen[-1]["content"]


def take_reply(row: Row, key: str) -> str:
    if not isinstance(row.record[key], str | list):
        return row.take_text(key)
    reply = _text_or_messages(row, key)
    return reply if isinstance(reply, str) else reply[-1]["content"] if reply else ""


def _require_question(row: Row, key: str) -> None:
    if not row.messages or not row.messages[-1]["content"].strip():
        raise row.error(f"`{key}` is empty. Fill it in or remove the row.")
    if row.messages[-1]["role"] == "assistant":
        raise row.error(f"`{key}` ends with the assistant's reply. Move the reply to the `answer` column.")


def _text_or_messages(row: Row, key: str) -> str | list[Message]:
    value = row.take(key)
    if isinstance(value, str):
        if row.format == "json" or not _MESSAGES_AS_TEXT.match(value):
            return row.text(key, value)
        value = row.parsed(key, value)
    messages = [_message(row, key, part) for part in value] if isinstance(value, list) else [None]
    if None in messages:
        raise row.error(
            f"`{key}` is {excerpt(str(value))}. Make it text, or a list of messages that each have "
            f"a `role` ({', '.join(ROLES)}) and text as `content`."
        )
    return [message for message in messages if message]


def _message(row: Row, key: str, value: Any) -> Message | None:
    if not (isinstance(value, dict) and value.get("role") in ROLES):
        return None
    message = row.without_padding(value)
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    elif isinstance(content, list) and all(map(_is_text_part, content)):
        content = "".join(part["text"] for part in content)
    return message | {"content": row.text(key, content)} if isinstance(content, str) else None


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
