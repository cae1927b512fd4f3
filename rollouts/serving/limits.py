"""What a request may not exceed, and how a client is told."""

import json
from typing import Any

MAX_BODY_BYTES = 2 << 20
BODY_SECONDS = 30
MAX_DEPTH = 32
MAX_MESSAGES = 2048
MAX_TOOLS = 128
MAX_STOPS, MAX_STOP_CHARACTERS = 4, 256
MAX_REQUESTS = 256
"""In progress at once."""
MAX_CHARACTERS_A_TOKEN = 16
"""On average, over the whole context. A longer prompt is refused without the work of tokenizing it."""


class Refusal(Exception):
    """The request is at fault. The message is for the client, so it tells nothing of the server's files."""

    def __init__(
        self, message: str, status: int = 400, code: str = "invalid_request", param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param


def too_long(context_length: int, tokens: int | None = None) -> Refusal:
    size = f"has {tokens:,} tokens, which leaves" if tokens else "leaves"
    return Refusal(
        f"The prompt {size} no room for an answer in the context of {context_length:,} tokens. Shorten it.",
        code="context_length_exceeded",
        param="messages",
    )


def read_object(text: str | bytes, what: str) -> dict[str, Any]:
    too_deep = Refusal(f"{what} is nested more than {MAX_DEPTH} deep.")
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refusal(f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(f"{what} must be a JSON object.")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        inner = (item for part in level for item in (part.values() if isinstance(part, dict) else part))
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return value
