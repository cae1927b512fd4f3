"""Sampling one turn after another onto an episode's tokens, within its limits."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from ..verifiers.base import derive_seed
from ..verifiers.task import Message
from ..verifiers.text import after_thinking
from .caps import END_OF_THOUGHT, Caps, Limit
from .chat import ChatFormat
from .config import AgentConfig
from .constraints.grammar import Span
from .engine import Completion, Generate, Request
from .episode import Call
from .protocols import ToolProtocol

THINK, END_THINK = "<think>", "</think>"
# Enough tokens to hold an opening tag and the whitespace after it, even at a byte a token.
_PREFILL_WINDOW = 12


@dataclass(frozen=True)
class Turn:
    start: int
    end: int
    text: str
    """With the opening <think>, also where the template wrote it."""
    limit: Limit | None
    """What cut the turn off, if anything."""


def opened_thinking(chat: ChatFormat, prompt: Sequence[int]) -> str:
    """The tag, and the space after it, where the template opens the turn's thinking for the model."""
    ending = chat.decode(prompt[-_PREFILL_WINDOW:])
    return ending[ending.rfind(THINK) :] if ending.rstrip().endswith(THINK) else ""


def follow_up(
    config: AgentConfig,
    chat: ChatFormat,
    protocol: ToolProtocol,
    opening: Sequence[Message],
    calls: Sequence[Call],
    last_token: int,
) -> list[int]:
    """The end of the model's turn unless it wrote that itself, the results, and the start of its next turn."""
    messages = [*opening, *protocol.exchange(calls)]
    tokens = chat.tokens_after_stand_in(messages, protocol.schemas, **config.template_arguments)
    if last_token not in chat.stop_ids:
        return tokens
    return tokens[next((index + 1 for index, token in enumerate(tokens) if token in chat.stop_ids), 0) :]


class TurnSampler:
    """Holds one episode's tokens, which are only ever appended to."""

    def __init__(
        self, config: AgentConfig, chat: ChatFormat, protocol: ToolProtocol, context_length: int, whole: Request
    ) -> None:
        """`whole` is the episode as one request: its prompt, seed and settings, and its cap on sampled tokens."""
        self._config = config
        self._chat = chat
        self._protocol = protocol
        self._context_length = context_length
        self._whole = whole
        self._tokens_left = whole.max_tokens
        self._turns = 0
        self.caps = Caps(config, len(whole.prompt))
        self.tokens = list(whole.prompt)
        self.logprobs: list[float | None] = [None] * len(self.tokens)
        self.spans: list[Span] = []

    @property
    def sampled(self) -> int:
        return self._whole.max_tokens - self._tokens_left

    def exhausted(self, reserve: int = 0) -> Limit | None:
        """The limit that would leave nothing to sample after `reserve` more unsampled tokens."""
        if self._tokens_left <= 0:
            return Limit("token_limit", f"no answer within {self._whole.max_tokens} tokens (agent.max_tokens)")
        if len(self.tokens) + reserve >= self._context_length:
            return Limit("context_limit", f"the conversation filled the context of {self._context_length} tokens")
        return self.caps.total_reached(len(self.tokens) + reserve)

    def append(self, tokens: Sequence[int]) -> Limit | None:
        """Add tokens that the policy did not sample, unless it could not go on after them."""
        if limit := self.exhausted(len(tokens)):
            return limit
        self.tokens += tokens
        self.logprobs += [None] * len(tokens)
        return None

    async def sample(self, generate: Generate) -> Turn:
        start = len(self.tokens)
        prefill = opened_thinking(self._chat, self.tokens)
        limit = await self._sample_to_end(generate, start, prefill)
        self._turns += 1
        end = len(self.tokens)
        ended_itself = end > start and self.tokens[-1] in self._whole.stop_ids
        return Turn(start, end, prefill + self._chat.decode(self.tokens[start : end - ended_itself]), limit)

    async def _sample_to_end(self, generate: Generate, start: int, prefill: str) -> Limit | None:
        config = self._config
        text = prefill
        while not (limit := self.exhausted()):
            length = len(self.tokens) - start
            until_near = self.caps.until_near(self.sampled, len(self.tokens))
            if THINK in text and END_THINK not in text:
                room, stop_texts = min(config.max_thinking_tokens - length, until_near), (END_THINK,)
                if room <= 0:
                    if limit := self._close_thinking(is_near=until_near <= 0):
                        return limit
                    text = prefill + self._chat.decode(self.tokens[start:])
                    continue
            else:
                room, stop_texts = config.max_turn_tokens - self._answer_length(start, text), self._protocol.stop_texts
                if room <= 0:
                    return self._cut_off()
                if not text:  # The model may be about to think.
                    room = min(room, config.max_thinking_tokens)
                    if THINK in str(self._chat.template):
                        room = min(room, max(until_near, _PREFILL_WINDOW))

            completion = await self._extend(generate, self._request(room, stop_texts, length))
            if completion.finish == "stop_id":
                return None
            text = prefill + self._chat.decode(self.tokens[start:])
            if completion.finish == "stop_text" and self._protocol.ends_turn(after_thinking(text) or ""):
                return None
        return limit

    async def _extend(self, generate: Generate, request: Request) -> Completion:
        completion = await generate(request)
        self.tokens += completion.tokens
        self.logprobs += completion.logprobs
        self._tokens_left -= len(completion.tokens)
        return completion

    def _cut_off(self) -> Limit:
        reason = f"a turn was cut off at {self._config.max_turn_tokens} tokens (agent.max_turn_tokens)"
        return Limit("token_limit", reason)

    def _close_thinking(self, is_near: bool) -> Limit | None:
        """Near a cap it says why, unless that would take half of the tokens that are left."""
        closing = f"\n{END_THINK}\n\n"
        told = self._chat.encode_markup(f"\n{END_OF_THOUGHT}{closing}")
        return self.append(told if is_near and not self.exhausted(2 * len(told)) else self._chat.encode_markup(closing))

    def _answer_length(self, start: int, text: str) -> int:
        """How many tokens the turn has sampled since its thinking first closed."""
        if END_THINK in text:
            ends = range(start, len(self.tokens))
            start += bisect_left(ends, True, key=lambda end: END_THINK in self._chat.decode(self.tokens[start:end]))
        return sum(logprob is not None for logprob in self.logprobs[start:])

    def _request(self, room: int, stop_texts: tuple[str, ...], offset: int) -> Request:
        longest = min(self._context_length, self._config.max_total_tokens or self._context_length)
        return Request(
            prompt=list(self.tokens),
            max_tokens=min(room, self._tokens_left, longest - len(self.tokens)),
            adapter=self._whole.adapter,
            seed=derive_seed(self._whole.seed, self._turns, offset),
            temperature=self._whole.temperature,
            stop_ids=self._whole.stop_ids,
            stop_texts=stop_texts,
        )
