"""The engine as one request's agent sees it: with the client's sampling settings, stops and stream."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..chat import ChatFormat
from ..engine import Completion, Continuation, Engine, Generate, Request
from .question import Question
from .turn_text import Deltas, TurnText, show

if TYPE_CHECKING:
    from ..model.adapter import Adapter


class StopReached(Exception):
    def __init__(self, text: str) -> None:
        self.text = text


class Steering:
    def __init__(self, engine: Engine, chat: ChatFormat, question: Question) -> None:
        self._engine = engine
        self._chat = chat
        self._question = question
        self._watching = False
        self._turn: TurnText | None = None
        self._call_starts: Sequence[str] = ()
        self._deltas: Deltas | None = None
        self.sampled = 0
        self.length = 0
        """Of the whole conversation."""

    def watch(self, call_starts: Sequence[str], deltas: Deltas | None) -> None:
        """For a reply of one turn. Of several, none is known to be the answer until it has ended."""
        self._watching, self._call_starts, self._deltas = True, call_starts, deltas

    @property
    def context_length(self) -> int:
        return self._engine.context_length

    @contextmanager
    def session(self) -> Iterator[Generate]:
        with self._engine.session() as generate:
            yield partial(self._generate, generate)

    def paused(self) -> AbstractAsyncContextManager[None]:
        return self._engine.paused()

    async def score(self, continuations: Sequence[Continuation], adapter: "Adapter | None") -> list[list[float]]:
        return await self._engine.score(continuations, adapter)

    async def _generate(self, generate: Generate, request: Request) -> Completion:
        if self._watching and self._turn is None:
            self._turn = TurnText(self._chat, request.prompt)
        turn, stops = self._turn, self._question.stop
        if not self._question.greedy:
            request = replace(request, temperature=self._question.temperature, top_p=self._question.top_p)
        if turn:
            turn.catch_up(request.prompt)
            on_tokens = partial(self._hear, turn, self._deltas) if self._deltas else None
            # A grammar cannot be resumed after a stop that does not count, so there the text is cut afterwards.
            early = () if request.grammar else stops
            request = replace(request, stop_texts=(*request.stop_texts, *early), on_tokens=on_tokens)
        completion = await generate(request)
        self.sampled += len(completion.tokens)
        self.length = len(request.prompt) + len(completion.tokens)
        if turn and stops:
            turn.catch_up([*request.prompt, *completion.tokens])
            # A stop in the thinking or in a call does not count, and the turn goes on.
            if show(text := turn.whole(), stops, self._call_starts).stopped:
                raise StopReached(text)
        return completion

    def _hear(self, turn: TurnText, deltas: Deltas, tokens: Sequence[int]) -> None:
        turn.add(tokens)
        deltas.tell(show(turn.so_far(), self._question.stop, self._call_starts, growing=True))
