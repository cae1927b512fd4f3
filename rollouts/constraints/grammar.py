"""A grammar over a model's tokens. Sampler and learner get their masks from here, so they get the same ones."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ...verifiers.base import InputError
from .lark import summary

if TYPE_CHECKING:
    from llguidance import LLMatcher

Mask = bytes
"""A bit for each token, the lowest first, set where it is allowed."""


class Vocabulary:
    """Made just as vLLM makes its own: only the tokenizer's end token is implied where a grammar may end."""

    def __init__(self, description: str, end_id: int | None) -> None:
        from llguidance import LLTokenizer

        self._made_from = description, end_id
        self.tokens = LLTokenizer(description, eos_token=end_id)
        self.grammar = lru_cache(256)(lambda text: Grammar(text, self))

    @staticmethod
    def of(tokenizer: Any) -> "Vocabulary":
        if (backend := copy(getattr(tokenizer, "backend_tokenizer", None))) is None:
            raise InputError("agent.constraints needs a model with a tokenizer.json. Remove it, or use another model.")
        backend.no_padding()
        backend.no_truncation()
        try:
            return _vocabulary(backend.to_str(), tokenizer.eos_token_id)
        except ValueError as error:
            raise InputError(f"agent.constraints cannot be enforced with this model's tokenizer: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _vocabulary, self._made_from


@lru_cache(4)
def _vocabulary(description: str, end_id: int | None) -> Vocabulary:
    return Vocabulary(description, end_id)


class Grammar:
    """Made by `Vocabulary.grammar`, which compiles each text once."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        from llguidance import LLMatcher

        self.text = text
        self._vocabulary = vocabulary
        self._start = LLMatcher(vocabulary.tokens, LLMatcher.grammar_from_lark(text), log_level=0)
        if self._start.is_error():
            raise InputError(f"agent.constraints cannot be enforced: {summary(self._start.get_error())}")

    def matcher(self) -> "LLMatcher":
        """At the start. One that meets an error allows only the end token from then on."""
        return self._start.deep_copy()

    def masks(self, tokens: Sequence[int]) -> Iterator[Mask]:
        """What was allowed in the place of each token."""
        matcher = self.matcher()
        for token in tokens:
            yield matcher.compute_bitmask()
            matcher.consume_token(token)

    def accepts(self, tokens: Sequence[int]) -> bool:
        matcher = self.matcher()
        return matcher.consume_tokens(list(tokens)) and matcher.is_accepting()

    def __reduce__(self) -> tuple[Any, ...]:
        return _grammar, (self._vocabulary, self.text)


def _grammar(vocabulary: Vocabulary, text: str) -> Grammar:
    return vocabulary.grammar(text)


@dataclass(frozen=True)
class Span:
    """`tokens[start:end]` were sampled under `grammar`, from its start."""

    start: int
    end: int
    grammar: Grammar

    def moved(self, by: int) -> "Span":
        return Span(self.start + by, self.end + by, self.grammar)


def masks_at(tokens: Sequence[int], positions: Sequence[int], spans: Sequence[Span]) -> list[Mask | None]:
    """None at a position that was free."""
    found: dict[int, Mask] = {}
    for span in spans:
        found.update(enumerate(span.grammar.masks(tokens[span.start : span.end]), span.start))
    return [found.get(position) for position in positions]
