"""Targets for an episode's mean costs, each met by a multiplier λ of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import Any

from ...rollouts.episode import Episode

MAX_MULTIPLIER = 2.0
_RATE, _GAIN = 0.3, 6.0
_LEVEL_RATE, _TREND_RATE = 0.6, 0.3
# Steps for which Adam's momentum goes on cutting a cost after its price has gone.
_LOOK_AHEAD = 8


@dataclass(frozen=True)
class Cost:
    unit: str
    of: Callable[[Episode], int]
    target_key: str
    """Under `grpo`."""
    mean_key: str
    multiplier_key: str
    """In the metrics, as is `mean_key`, and in a checkpoint's counts."""


TOKENS = Cost("sampled tokens", lambda e: e.generated_tokens, "token_target", "episode_tokens", "multiplier")
TOTAL_TOKENS = Cost(
    "tokens in all", lambda e: len(e.tokens), "total_token_target", "episode_total_tokens", "total_token_multiplier"
)
TOOL_CALLS = Cost("tool calls", lambda e: len(e.calls), "tool_call_target", "episode_calls", "tool_call_multiplier")
COSTS = (TOKENS, TOTAL_TOKENS, TOOL_CALLS)


@dataclass(frozen=True)
class Dual:
    """Dual ascent, damped by a term for the excess that is expected a few steps on.

    Plain ascent is at its highest just as the cost reaches the target, so it cuts far past it, and nothing pays for
    growing back.
    """

    multiplier: float = 0.0
    ascent: float = 0.0
    level: float | None = None
    """The smoothed excess."""
    trend: float = 0.0

    def after(self, excess: float) -> "Dual":
        """`excess` is a step's mean cost over the target, less 1."""
        level, trend = excess, 0.0
        if self.level is not None:
            level = self.level + _LEVEL_RATE * (excess - self.level)
            trend = self.trend + _TREND_RATE * (level - self.level - self.trend)
        # Only a fall is extrapolated, so that a cost that rises within its target has no price.
        expected = level + _LOOK_AHEAD * min(trend, 0.0)
        ascent = _bounded(self.ascent + _RATE * level)
        return Dual(_bounded(ascent + _GAIN * expected), ascent, level, trend)


@dataclass(frozen=True)
class Budget:
    cost: Cost
    target: float
    dual: Dual = field(default_factory=Dual)


def budgets_of(settings: object, duals: Mapping[str, Dual]) -> list[Budget]:
    """Those for which the GRPO settings name a target."""
    return [
        Budget(cost, target, duals.get(cost.multiplier_key, Dual()))
        for cost in COSTS
        if (target := getattr(settings, cost.target_key))
    ]


def duals_in(values: Mapping[str, Any]) -> dict[str, Dual]:
    """From the multipliers alone, as a step's metrics or a checkpoint's counts hold them."""
    return {key: Dual(values[key], values[key]) for cost in COSTS if (key := cost.multiplier_key) in values}


def charges(group: Sequence[Episode], budgets: Sequence[Budget]) -> list[float]:
    """What each attempt at one task pays. A failure pays as the dearest success does, so quitting saves nothing.

    Charging it a hard cap would do that too, but the bound on shaping would then shrink the differences between
    successes by the ratio of their costs to the cap.
    """
    paid = {
        index: fsum(budget.dual.multiplier * budget.cost.of(episode) / budget.target for budget in budgets)
        for index, episode in enumerate(group)
        if episode.verdict.status == "passed"
    }
    dearest = max(paid.values(), default=0.0)
    return [paid.get(index, dearest) for index in range(len(group))]


def _bounded(multiplier: float) -> float:
    return min(max(multiplier, 0.0), MAX_MULTIPLIER)
