"""What a probe is: some continuations to score, and a way to compare two models' scores on them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...rollouts.engine import Continuation, Engine
from ...verifiers.base import digest
from .evidence import ProbeUnit
from .sign_flip import Floats
from .statistics import upper_bound

MIN_ITEMS = 20
"""A bound from fewer items than this cannot be trusted."""


@dataclass(frozen=True)
class Comparison:
    base: float
    candidate: float
    drop: float
    bound: float


class Probe(ABC):
    name: str
    unit: ProbeUnit
    tolerance: float

    @property
    @abstractmethod
    def key(self) -> str:
        """Changes with the items or their tokens, and so ends the life of cached scores."""

    @abstractmethod
    async def continuations(self, engine: Engine) -> list[Continuation]:
        """What to score; nothing if too few items fit the context."""

    def informative(self, base: Floats) -> bool:
        """Whether the base has anything to lose."""
        return True

    @abstractmethod
    def compare(self, base: Floats, candidate: Floats, lengths: Floats, alpha: float) -> Comparison:
        """Each array has a number for each continuation: its total log-prob under either model, and its tokens."""


Replies = Sequence[Continuation]
"""To one question."""


class ProbabilityProbe(Probe):
    """An item is one or more questions that count once together. Each gets a probability from its fixed replies."""

    unit = "probability"

    def __init__(self, name: str, items: Sequence[Sequence[Replies]], context_length: int, tolerance: float) -> None:
        self.name, self.tolerance = name, tolerance
        fitting = [
            item for item in items if all(len(reply.whole) <= context_length for replies in item for reply in replies)
        ]
        self._replies = [reply for item in fitting for replies in item for reply in replies]
        self._sizes = np.array([len(replies) for item in fitting for replies in item], dtype=np.int64)
        self._item_of_question = np.repeat(np.arange(len(fitting)), [len(item) for item in fitting])
        self._enough = len(fitting) >= MIN_ITEMS

    @property
    def key(self) -> str:
        return digest([(reply.context, reply.tokens) for reply in self._replies])

    async def continuations(self, engine: Engine) -> list[Continuation]:
        return self._replies if self._enough else []

    @abstractmethod
    def _probabilities(self, first: Floats, together: Floats) -> Floats:
        """Of doing right on each question, from the log-probs of its first reply and of any of its replies."""

    def scores(self, logprobs: Floats) -> Floats:
        """One for each item."""
        starts = self._sizes.cumsum() - self._sizes
        return self._item_means(self._probabilities(logprobs[starts], np.logaddexp.reduceat(logprobs, starts)))

    def _item_means(self, values: Floats) -> Floats:
        return np.bincount(self._item_of_question, values) / np.bincount(self._item_of_question).astype(np.float64)

    def compare(self, base: Floats, candidate: Floats, lengths: Floats, alpha: float) -> Comparison:
        before, after = self.scores(base), self.scores(candidate)
        bound = upper_bound(before - after, np.ones(len(before)), alpha)
        return Comparison(float(before.mean()), float(after.mean()), float((before - after).mean()), bound)
