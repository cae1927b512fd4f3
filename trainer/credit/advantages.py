"""How much better each step did than the same step of the other attempts at its task."""

from collections.abc import Sequence
from itertools import pairwise
from math import fsum

from .rewards import Reward

# Below one half, two episodes' shaping together cannot bridge the gap between their outcomes.
_SHAPING_SHARE = 0.45


def step_advantages(group: Sequence[Reward]) -> list[list[float]]:
    """One value a step. An episode without an outcome gets zeros and counts in no mean."""
    judged = {index: reward.outcome for index, reward in enumerate(group) if reward.outcome is not None}
    advantages = [[0.0] * len(reward.steps) for reward in group]
    shaping: list[dict[int, float]] = [
        {
            index: fsum(group[index].steps[step:]) + group[index].shaping
            for index in judged
            if step < len(group[index].steps)
        }
        for step in range(max((len(group[index].steps) for index in judged), default=0))
    ]
    scale = _shaping_scale(list(judged.values()), shaping)
    # Charges need no bound: no failure pays less than a success, and all failures pay the same.
    outcomes = _centred({index: outcome - group[index].charge for index, outcome in judged.items()})
    for step, to_come in enumerate(shaping):
        for index, value in _centred(to_come).items():
            advantages[index][step] = outcomes[index] + scale * value
    return advantages


def _centred(values: dict[int, float]) -> dict[int, float]:
    """Exactly zero for equal values, where subtracting a rounded mean would leave a residue."""
    lowest = min(values.values(), default=0.0)
    mean = fsum(value - lowest for value in values.values()) / max(len(values), 1)
    return {index: value - lowest - mean for index, value in values.items()}


def _shaping_scale(outcomes: list[float], shaping: list[dict[int, float]]) -> float:
    gaps = [higher - lower for lower, higher in pairwise(sorted(set(outcomes)))]
    spread = max((max(step.values()) - min(step.values()) for step in shaping), default=0.0)
    return min(1.0, _SHAPING_SHARE * min(gaps) / spread) if gaps and spread else 1.0
