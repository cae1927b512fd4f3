"""What stages ask of a learner, on however many ranks it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from ...rollouts.model.adapter import Adapter
from .sample import Sample


@dataclass(frozen=True)
class Update:
    loss: float
    gradient_norm: float
    """Before clipping."""
    sampler_gap: float | None
    tokens: int


class Learning(Protocol):
    dtype: torch.dtype
    """The base model's. The adapter is always fp32."""

    def adapter(self) -> Adapter:
        """A copy of the weights as they are now."""
        ...

    def optimizer_state(self) -> dict[str, Any]:
        """A copy, on the CPU, that loads under any strategy and number of ranks."""
        ...

    def load(self, adapter: Adapter | None, optimizer_state: dict[str, Any] | None = None) -> None:
        """Start from `adapter` (None is the base model), with a fresh optimizer unless its state is given."""
        ...

    def logprobs(self, samples: Sequence[Sample], adapter: Adapter | None, temperature: float) -> list[list[float]]:
        """What another adapter makes of the samples' trained tokens."""
        ...

    def step(
        self,
        samples: Sequence[Sample],
        learning_rate: float,
        *,
        temperature: float = 1.0,
        kl_weight: float = 0.0,
        updates: int = 1,
        max_gap: float | None = None,
    ) -> Update:
        """Update the adapter `updates` times on the same samples, and report on the first time.

        A sampler gap over `max_gap`, or over the default for the precision, stops it before any change.
        """
        ...
