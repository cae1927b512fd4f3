"""The parts of an episode's reward: `outcome + Σ step rewards + shaping - price of its costs`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...rollouts.episode import Episode
from .budgets import Budget, charges
from .fairness import fair_shaping


@dataclass(frozen=True)
class Reward:
    outcome: float | None
    """None when the verifier failed, which says nothing about the episode."""
    steps: list[float]
    charge: float = 0.0
    shaping: float = 0.0
    """From the user's functions, for the episode as a whole."""


def step_scores(episode: Episode) -> list[float]:
    """1 for the first turn whose tool call ran.

    Paying once leaves nothing to farm, and not punishing failed calls keeps giving up from beating trying.
    """
    first = next((step for step in episode.steps if any(call.ok for call in step.calls)), None)
    return [float(step is first) for step in episode.steps]


def rewards_of(group: Sequence[Episode], step_reward: float, budgets: Sequence[Budget]) -> list[Reward]:
    """Of the attempts at one task."""
    return [
        Reward(episode.verdict.score, [step_reward * score for score in step_scores(episode)], charge, shaping)
        for episode, charge, shaping in zip(group, charges(group, budgets), fair_shaping(group), strict=True)
    ]
