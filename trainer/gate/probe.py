"""What a probe is: some continuations to score, and a way to compare two models' scores on them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...rollouts.engine import Continuation, Engine
from .evidence import ProbeUnit
from .sign_flip import Floats

MIN_ITEMS = 20
"""A bound from fewer items than this cannot be trusted."""


@dataclass(frozen=True)
class Comparison:
    base: float
    candidate: float
    drop: float
    bound: float
    informative: bool = True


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

    @abstractmethod
    def compare(self, base: Floats, candidate: Floats, lengths: Floats, alpha: float) -> Comparison:
        """Each array has a number for each continuation: its total log-prob under either model, and its tokens."""
