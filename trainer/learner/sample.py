"""All that the learner sees."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...rollouts.model.packing import Targets


@dataclass(frozen=True)
class Sample(Targets):
    """A sequence with one weight for each trained position.

    With sampler log-probs it takes the policy gradient, and its weights are advantages. With reference log-probs
    alone it is rehearsed. With neither it is imitated.
    """

    weights: Sequence[float]
    sampler_logprobs: Sequence[float] | None = None
    reference_logprobs: Sequence[float] | None = None
    """Under the policy that this one is held near."""


def require_trainable(samples: Sequence[Sample]) -> None:
    if not samples or not all(sample.positions for sample in samples):
        raise ValueError("Every step needs samples, and every sample a token to train on.")
