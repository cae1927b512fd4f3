"""GRPO: sample groups of attempts, and move towards those that did better than their group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from math import ceil
from statistics import fmean

from pydantic import BaseModel

from ...rollouts.episode import Episode
from ...verifiers.task import Task
from ..credit.rewards import MAX_MULTIPLIER, Budget, step_scores
from ..credit.samples import policy_samples
from ..learner.sample import Sample
from .stage import Metrics, StageReport, Workbench, decayed

# Replacing groups that teach nothing stops at this multiple of the groups wanted.
_MAX_DRAWS = 3
# A task that was always or never solved is drawn this often, relative to a new one, in case that has changed.
_STALE_WEIGHT = 0.1


class GrpoState(BaseModel):
    steps: int = 0
    updates: int = 0
    multiplier: float = 0.0
    pass_rates: dict[str, float] = {}
    """Of each task's most recent group."""
    teaching_share: float = 1.0
    """Of recent groups, to guess how many to draw."""


class Grpo:
    def __init__(self, bench: Workbench, state: GrpoState) -> None:
        self._bench = bench
        self._settings = bench.config.grpo
        self.state = state

    @property
    def progress(self) -> float:
        return self.state.steps / self._settings.steps

    async def advance(self) -> Metrics:
        bench, settings, state = self._bench, self._settings, self.state
        budget = Budget(settings.token_target, bench.config.agent.max_tokens, state.multiplier)
        episodes, groups = await self._sample_groups(budget)
        judged = [episode for episode in episodes if episode.verdict.score is not None]
        cost = fmean(episode.generated_tokens for episode in episodes)
        metrics: Metrics = {
            "reward": fmean(episode.verdict.score or 0.0 for episode in judged) if judged else None,
            "step_score": fmean(sum(step_scores(episode)) for episode in episodes),
            "episode_tokens": cost,
            "multiplier": state.multiplier,
            "episodes": len(episodes),
            "errors": len(episodes) - len(judged),
            "groups": len(groups),
        }
        if groups:
            samples = self._with_reference([sample for group in groups for sample in group])
            rate = decayed(settings.learning_rate, self.progress)
            update = bench.learner.step(
                bench.with_rehearsal(samples, state.steps),
                rate,
                temperature=settings.temperature,
                kl_weight=settings.kl_weight,
                updates=settings.updates,
            )
            metrics |= asdict(update) | {"learning_rate": rate}
            state.updates += settings.updates
        state.multiplier = budget.after(cost).multiplier
        state.steps += 1
        return metrics

    def report(self) -> StageReport:
        state = self.state
        sentence = f"GRPO made {state.updates} updates in {state.steps} steps."
        if not state.updates:
            sentence += " The attempts at each task all scored the same, which teaches nothing."
        if state.multiplier >= MAX_MULTIPLIER:
            sentence += f" The target of {self._settings.token_target:g} tokens is out of reach."
        return StageReport(state.updates, {"steps": state.steps, "multiplier": state.multiplier}, sentence)

    async def _sample_groups(self, budget: Budget) -> tuple[list[Episode], list[list[Sample]]]:
        bench, settings, state = self._bench, self._settings, self.state
        adapter = bench.learner.adapter()
        queue = self._draw(_MAX_DRAWS * settings.tasks)
        episodes: list[Episode] = []
        groups: list[list[Sample]] = []
        # A small further batch costs nearly as much as a full one, so three quarters of the groups is enough.
        while queue and len(groups) < 0.75 * settings.tasks:
            count = ceil((settings.tasks - len(groups)) / max(state.teaching_share, 1 / _MAX_DRAWS))
            tasks, queue = queue[:count], queue[count:]
            seed = bench.seed("grpo", state.steps)
            batch = await bench.actor.attempt(tasks, adapter, settings.samples, settings.temperature, seed)
            episodes += batch
            groups += policy_samples(batch, settings.step_reward, budget)
        scores: dict[str, list[float]] = defaultdict(list)
        for episode in episodes:
            if episode.verdict.score is not None:
                scores[episode.task.id].append(episode.verdict.score)
        state.pass_rates |= {task: fmean(values) for task, values in scores.items()}
        state.teaching_share = (state.teaching_share + len(groups) * settings.samples / len(episodes)) / 2
        return episodes, groups

    def _draw(self, count: int) -> list[Task]:
        """Without replacement, preferring tasks that are new or sometimes solved."""
        random = self._bench.random("draw", self.state.steps)

        def waiting_time(task: Task) -> float:
            rate = self.state.pass_rates.get(task.id, 0.5)
            return random.expovariate(_STALE_WEIGHT + 4 * rate * (1 - rate))

        return sorted(self._bench.tasks, key=waiting_time)[:count]

    def _with_reference(self, samples: list[Sample]) -> Sequence[Sample]:
        if not self._settings.kl_weight:
            return samples
        references = self._bench.learner.logprobs(samples, self._bench.parent, self._settings.temperature)
        return [replace(sample, reference_logprobs=values) for sample, values in zip(samples, references, strict=True)]
