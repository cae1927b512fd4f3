"""The parts of an episode's reward: `outcome + Σ step rewards + shaping - price of its tokens`."""

from dataclasses import dataclass

from ...rollouts.episode import Episode

MAX_MULTIPLIER = 2.0
_MULTIPLIER_RATE = 0.2


@dataclass(frozen=True)
class Budget:
    """A target for the mean cost of an episode, met by dual ascent on the multiplier λ."""

    target: float | None
    hard_cap: int
    multiplier: float = 0.0

    def after(self, mean_cost: float) -> "Budget":
        if self.target is None:
            return self
        multiplier = self.multiplier + _MULTIPLIER_RATE * (mean_cost / self.target - 1)
        return Budget(self.target, self.hard_cap, min(max(multiplier, 0.0), MAX_MULTIPLIER))

    def charge(self, episode: Episode) -> float:
        if self.target is None:
            return 0.0
        # A failure pays for the whole cap, so that quitting early saves nothing.
        cost = episode.generated_tokens if episode.verdict.status == "passed" else self.hard_cap
        return self.multiplier * cost / self.target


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


def reward_of(episode: Episode, step_reward: float, budget: Budget) -> Reward:
    steps = [step_reward * score for score in step_scores(episode)]
    return Reward(episode.verdict.score, steps, budget.charge(episode), episode.shaping)
