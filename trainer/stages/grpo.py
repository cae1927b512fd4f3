"""GRPO: sample groups of attempts, and move towards those that did better than their group."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import ceil, inf
from statistics import fmean
from typing import Any

from pydantic import BaseModel, model_validator

from ...rollouts.episode import Episode
from ...rollouts.model.adapter import Adapter
from ...verifiers.task import Task
from ..agreement import confirm_sampler
from ..credit.budgets import COSTS, MAX_MULTIPLIER, TOKENS, Budget, Dual, budgets_of, duals_in
from ..credit.rewards import step_scores
from ..credit.samples import policy_samples
from ..learner.sample import Sample
from .mixing import mixed, source_metrics
from .stage import Advance, Metrics, StageReport, Workbench, decayed

# Replacing groups that teach nothing stops at this multiple of the groups wanted.
_MAX_DRAWS = 3
# A task that was always or never solved is drawn this often, relative to a new one, in case that has changed.
_STALE_WEIGHT = 0.1


class GrpoState(BaseModel):
    steps: int = 0
    updates: int = 0
    duals: dict[str, Dual] = {}
    pass_rates: dict[str, float] = {}
    """Of each task's most recent group."""
    teaching_share: float = 1.0
    """Of recent groups, to guess how many to draw."""

    @model_validator(mode="before")
    @classmethod
    def _read_bare_multiplier(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """Earlier saves hold only the multiplier of sampled tokens."""
        return {"duals": duals_in(saved)} | saved


@dataclass(frozen=True)
class _Batch:
    episodes: list[Episode]
    adapter: Adapter
    drawn_at: int
    """The step whose weights sampled it."""


class Grpo:
    def __init__(self, bench: Workbench, state: GrpoState) -> None:
        self._bench = bench
        self._settings = bench.config.grpo
        self.state = state
        self._ahead: deque[asyncio.Task[_Batch]] = deque()

    @property
    def progress(self) -> float:
        return self.state.steps / self._settings.steps

    @property
    def _budgets(self) -> list[Budget]:
        return budgets_of(self._settings, self.state.duals)

    @property
    def _multipliers(self) -> dict[str, float]:
        priced = {budget.cost.multiplier_key: budget.dual.multiplier for budget in self._budgets}
        return {TOKENS.multiplier_key: 0.0} | priced

    async def advance(self) -> Advance:
        bench, settings, state = self._bench, self._settings, self.state
        # Up to `lag` later steps start sampling now too, and go on while the learner is busy with this one.
        adapter = bench.learner.adapter()
        for step in range(state.steps + len(self._ahead), min(state.steps + bench.lag + 1, settings.steps)):
            self._ahead.append(asyncio.create_task(self._sample(step, adapter, state.steps)))
        batch = await self._ahead.popleft()
        episodes = batch.episodes
        groups = policy_samples(episodes, settings.step_reward, self._budgets)
        learned = await bench.on_learner(lambda: self._learn(batch, [sample for group in groups for sample in group]))

        scores: dict[str, list[float]] = defaultdict(list)
        for episode in episodes:
            if episode.verdict.score is not None:
                scores[episode.task.id].append(episode.verdict.score)
        judged = [score for group in scores.values() for score in group]
        costs = {cost.mean_key: fmean(map(cost.of, episodes)) for cost in COSTS}
        surprisals = [-logprob for episode in episodes for logprob in episode.logprobs if logprob is not None]
        shaped = [
            episode.verdict.score + settings.step_reward * sum(step_scores(episode)) + episode.shaping
            for episode in episodes
            if episode.verdict.score is not None
        ]
        metrics: Metrics = {
            "reward": fmean(judged) if judged else None,
            "step_score": fmean(sum(step_scores(episode)) for episode in episodes),
            "training_reward": fmean(shaped) if shaped else None,
            "entropy": fmean(surprisals) if surprisals else None,
            **costs,
            **self._multipliers,
            "episodes": len(episodes),
            "errors": len(episodes) - len(judged),
            "groups": len(groups),
            "lag": state.steps - batch.drawn_at,
        }
        metrics |= source_metrics(
            "reward", ((e.task, e.verdict.score) for e in episodes if e.verdict.score is not None)
        )
        state.pass_rates |= {task: fmean(group) for task, group in scores.items()}
        state.teaching_share = (state.teaching_share + len(groups) * settings.samples / len(episodes)) / 2
        state.duals = {
            budget.cost.multiplier_key: budget.dual.after(costs[budget.cost.mean_key] / budget.target - 1)
            for budget in self._budgets
        }
        state.updates += settings.updates if groups else 0
        state.steps += 1
        return Advance(metrics | learned, episodes)

    async def close(self) -> None:
        for task in self._ahead:
            task.cancel()
        await asyncio.gather(*self._ahead, return_exceptions=True)

    def report(self) -> StageReport:
        state = self.state
        sentence = f"GRPO made {state.updates} updates in {state.steps} steps."
        if not state.updates:
            sentence += " The attempts at each task all scored the same, which teaches nothing."
        for budget in self._budgets:
            if budget.dual.ascent >= MAX_MULTIPLIER:
                sentence += f" The target of {budget.target:g} {budget.cost.unit} is out of reach."
        return StageReport(state.updates, {"steps": state.steps, **self._multipliers}, sentence)

    def _learn(self, batch: _Batch, samples: list[Sample]) -> Metrics:
        bench, settings = self._bench, self._settings
        lagged = batch.drawn_at != self.state.steps
        max_gap = bench.config.hardware.max_sampler_gap
        metrics: Metrics = {}
        if lagged or not samples:
            # The update's own gap would include what the policy has learnt since, which is no fault.
            metrics["sampler_gap"] = confirm_sampler(
                bench.learner, batch.episodes, batch.adapter, settings.temperature, max_gap
            )
        if not samples:
            return metrics
        rate = decayed(settings.learning_rate, self.progress)
        update = bench.learner.step(
            bench.with_rehearsal(self._with_reference(samples), self.state.steps),
            rate,
            temperature=settings.temperature,
            kl_weight=settings.kl_weight,
            updates=settings.updates,
            max_gap=inf if lagged else max_gap,
        )
        return asdict(update) | {"learning_rate": rate} | metrics

    async def _sample(self, step: int, adapter: Adapter, drawn_at: int) -> _Batch:
        bench, settings = self._bench, self._settings
        queue = self._draw(step, _MAX_DRAWS * settings.tasks)
        episodes: list[Episode] = []
        teaching = 0
        # A small further batch costs nearly as much as a full one, so three quarters of the groups is enough.
        while queue and teaching < 0.75 * settings.tasks:
            count = ceil((settings.tasks - teaching) / max(self.state.teaching_share, 1 / _MAX_DRAWS))
            tasks, queue = queue[:count], queue[count:]
            seed = bench.seed("grpo", step)
            drawn = await bench.actor.attempt(tasks, adapter, settings.samples, settings.temperature, seed)
            episodes += drawn
            teaching += len(policy_samples(drawn, settings.step_reward, self._budgets))
        return _Batch(episodes, adapter, drawn_at)

    def _draw(self, step: int, count: int) -> list[Task]:
        """Without replacement, preferring within each source the tasks that are new or sometimes solved."""
        random = self._bench.random("draw", step)

        def waiting_time(task: Task) -> float:
            rate = self.state.pass_rates.get(task.id, 0.5)
            return random.expovariate(_STALE_WEIGHT + 4 * rate * (1 - rate))

        return mixed(sorted(self._bench.tasks, key=waiting_time), self._bench.config.tasks.weights, count, random)

    def _with_reference(self, samples: list[Sample]) -> Sequence[Sample]:
        if not self._settings.kl_weight:
            return samples
        references = self._bench.learner.logprobs(samples, self._bench.parent, self._settings.temperature)
        return [replace(sample, reference_logprobs=values) for sample, values in zip(samples, references, strict=True)]
