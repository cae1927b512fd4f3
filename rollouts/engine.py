"""What the agent loop and the gate ask of an engine: token ids in, token ids and log-probs out."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from .constraints.grammar import Grammar
    from .model.adapter import Adapter

# What every engine can sample at, beside 0. vLLM refuses more, and raises less without telling its client.
LOWEST_TEMPERATURE, HIGHEST_TEMPERATURE = 0.01, 2


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    max_tokens: int
    adapter: "Adapter | None"
    """The policy version to sample from; None is the base model."""
    seed: int
    temperature: float
    """0 is greedy, and its log-probs are those at temperature 1."""
    stop_ids: frozenset[int]
    stop_texts: tuple[str, ...] = ()
    """Sampling stops with the token that completes one of these in the new text."""
    top_p: float = 1.0
    """For serving alone: below 1, engines differ in the log-probs that they report."""
    on_tokens: Callable[[Sequence[int]], None] | None = None
    """Called on the caller's event loop with the completion's tokens, each once, as they are sampled."""
    grammar: "Grammar | None" = None
    """The completion is sampled under it, and its log-probs are renormalised over the tokens that it allows."""


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    """Exactly as sampled, with the token that stopped it."""
    logprobs: list[float]
    finish: Literal["stop_id", "stop_text", "length"]


@dataclass(frozen=True)
class Continuation:
    """Tokens to score, after their context."""

    context: Sequence[int]
    tokens: Sequence[int]

    @property
    def whole(self) -> list[int]:
        return [*self.context, *self.tokens]

    @property
    def positions(self) -> range:
        """Of `tokens` in `whole`."""
        return range(len(self.context), len(self.context) + len(self.tokens))


Generate = Callable[[Request], Awaitable[Completion]]


def check_fit(prompt: int, new: int, context_length: int) -> None:
    if not (prompt and 0 < new <= context_length - prompt):
        raise ValueError(f"{prompt} prompt tokens and {new} new ones do not fit a context of {context_length}.")


class Engine(Protocol):
    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its completion may have together."""
        ...

    def session(self) -> AbstractContextManager[Generate]:
        """Open for one episode, which makes one request at a time.

        The engine may wait for open sessions before it forms a batch, so that batches do not depend on timing.
        Close a session as soon as it has nothing more to sample.
        """
        ...

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Held while the learner works, so that an engine on the same GPU can give up its memory."""
        ...

    async def score(self, continuations: Sequence[Continuation], adapter: "Adapter | None") -> list[list[float]]:
        """The log-prob of each token of each continuation, at temperature 1."""
        ...
