"""A judge's model in this process: a frozen copy of its own, which no adapter ever touches."""

from ..rollouts.embedded.engine import EmbeddedEngine
from ..rollouts.engine import Request
from ..verifiers.judge import JudgeError
from ..verifiers.task import Message
from .base_model import inspect_model
from .hardware.plan import default_device

_MAX_REPLY_TOKENS = 512


class LocalModel:
    def __init__(self, name: str) -> None:
        base = inspect_model(name, None, "auto", default_device())
        self._chat = base.chat
        self._engine = EmbeddedEngine(base.source.load(), base.chat.decode)

    async def __call__(self, messages: list[Message]) -> str:
        prompt = self._chat.encode_prompt(messages, enable_thinking=False)
        room = min(_MAX_REPLY_TOKENS, self._engine.context_length - len(prompt))
        if room < 1:
            raise JudgeError(f"the task and the answer fill its context of {self._engine.context_length} tokens")
        with self._engine.session() as generate:
            reply = await generate(Request(prompt, room, None, 0, 0.0, self._chat.stop_ids))
        if reply.finish == "length":
            raise JudgeError(f"its reply did not end within {room} tokens")
        return self._chat.decode(reply.tokens[:-1])
