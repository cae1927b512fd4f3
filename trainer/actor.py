"""A loaded policy that attempts tasks in bulk."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ..rollouts.agent import Agent
from ..rollouts.chat import ChatFormat
from ..rollouts.engine import Engine
from ..rollouts.episode import Episode
from ..rollouts.model.adapter import Adapter
from ..verifiers.base import derive_seed
from ..verifiers.task import Task
from .errors import TrainingError
from .hints import hint_for
from .tracking.progress import Progress

# Enough to keep the engine's batch full, and few enough that its queue stays cheap to sort.
_EPISODES_AT_ONCE = 2048
_MAX_ERROR_SHARE = 0.25


@dataclass(frozen=True)
class Actor:
    agent: Agent
    progress: Progress

    @property
    def chat(self) -> ChatFormat:
        return self.agent.chat

    @property
    def engine(self) -> Engine:
        return self.agent.engine

    async def attempt(
        self,
        tasks: Sequence[Task],
        adapter: Adapter | None,
        samples: int,
        temperature: float,
        seed: int,
        *,
        label: str | None = None,
        hint: str | None = None,
    ) -> list[Episode]:
        """`samples` episodes of each task, in order. `hint` is a template."""
        jobs = [(task, derive_seed(seed, task.id, sample)) for task in tasks for sample in range(samples)]
        episodes: list[Episode] = []
        with self.progress.phase(label) as show:
            done = 0

            async def run(task: Task, seed: int) -> Episode:
                nonlocal done
                text = hint_for(task, hint) if hint else None
                episode = await self.agent.run(task, adapter, seed=seed, temperature=temperature, hint=text)
                done += 1
                show(done / len(jobs), f"{done} of {len(jobs)} episodes")
                return episode

            for start in range(0, len(jobs), _EPISODES_AT_ONCE):
                episodes += await asyncio.gather(*(run(*job) for job in jobs[start : start + _EPISODES_AT_ONCE]))
        errors = [episode for episode in episodes if episode.verdict.score is None]
        if len(errors) > max(samples, _MAX_ERROR_SHARE * len(episodes)):
            raise TrainingError(
                f"{len(errors)} of {len(episodes)} episodes could not be graded. "
                f"The first, at {errors[0].task.origin}: {errors[0].verdict.reason}"
            )
        return episodes
