"""An engine that plays back written turns, and honours a request's stops and limits as a real one does."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import contextmanager

from weightloop.rollouts.engine import Completion, Request

LOGPROB = -0.5

Reply = str | Sequence[int]
"""Text, in which control tokens count, or exact token ids."""


class ScriptedEngine:
    """Each session plays `script` from its start: a list of replies, or a function of the request that gives one.

    A reply that a stop or limit interrupts goes on in the next request, unless tokens were added in between: then
    the rest is dropped and the next reply starts. Text replies end with an end token; lists of ids are played as is.
    """

    def __init__(self, chat, script: Sequence[Reply] | Callable[[Request], Reply], context_length: int = 8192):
        self.chat = chat
        self.script = script
        self.context_length = context_length
        self.requests: list[Request] = []
        self.open_sessions = 0
        turn = chat.encode_prompt([{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}])
        self.end_id = next(token for token in reversed(turn) if token in chat.stop_ids)

    @contextmanager
    def session(self):
        replies = None if callable(self.script) else iter(self.script)
        history: list[int] = []
        pending: list[int] = []

        async def generate(request: Request) -> Completion:
            nonlocal history, pending
            assert 0 < request.max_tokens <= self.context_length - len(request.prompt)
            assert list(request.prompt[: len(history)]) == history, "earlier tokens were rewritten"
            self.requests.append(request)
            if not pending or len(request.prompt) > len(history):
                reply = self.script(request) if replies is None else next(replies, None)
                assert reply is not None, "the script has run out"
                pending = [*self.chat.encode_markup(reply), self.end_id] if isinstance(reply, str) else list(reply)
            await asyncio.sleep(0)
            tokens, finish = self._play(pending, request)
            history, pending = [*request.prompt, *tokens], pending[len(tokens) :]
            return Completion(tokens, [LOGPROB] * len(tokens), finish)

        self.open_sessions += 1
        try:
            yield generate
        finally:
            self.open_sessions -= 1

    async def score(self, continuations, adapter):
        return [[LOGPROB] * len(item.tokens) for item in continuations]

    def _play(self, pending: list[int], request: Request):
        for count, token in enumerate(pending, 1):
            if token in request.stop_ids:
                return pending[:count], "stop_id"
            if any(text in self.chat.decode(pending[:count]) for text in request.stop_texts):
                return pending[:count], "stop_text"
            if count == request.max_tokens:
                return pending[:count], "length"
        raise AssertionError("the reply ends before anything stops it")
