"""A loaded policy that attempts tasks in bulk."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ..rollouts.agent import Agent
from ..rollouts.chat import ChatFormat
from ..rollouts.engine import Engine
from ..rollouts.episode import Episode
from ..rollouts.model.adapter import Adapter
from ..verifiers.base import derive_seed
from ..verifiers.grader import Grader
from ..verifiers.reward_calls import Position
from ..verifiers.task import Task
from .errors import TrainingError
from .grading import rewarded
from .hints import hint_for
from .tracking.progress import Progress
from .vetting import Vetting

# Enough to keep the engine's batch full, and few enough that its queue stays cheap to sort.
_EPISODES_AT_ONCE = 2048
_MAX_ERROR_SHARE = 0.25


@dataclass(frozen=True)
class Actor:
    agent: Agent
    progress: Progress
    position: Callable[[], Position] = Position
    """By default the end of training, so that held-out scores do not depend on when they were taken."""
    vetting: Vetting | None = None
    """Only for training: every policy is scored on the same held-out tasks."""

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
        """`samples` episodes of each task, in order. `hint` is a template; tasks that cannot fill it are skipped."""
        hints = {task.id: hint_for(task, hint) for task in tasks} if hint else {}
        tasks = [task for task in tasks if not hint or hints[task.id]]
        episodes: list[Episode] = []
        with self.progress.phase(label) as show:
            done, total = 0, len(tasks) * samples

            async def run(task: Task, sample: int) -> Episode:
                nonlocal done
                own_seed, text = derive_seed(seed, task.id, sample), hints.get(task.id)
                episode = await self.agent.run(task, adapter, seed=own_seed, temperature=temperature, hint=text)
                done += 1
                show(done / total, f"{done} of {total} episodes")
                return episode

            at_once = max(1, _EPISODES_AT_ONCE // samples)
            for start in range(0, len(tasks), at_once):
                groups = (
                    self._graded(task, asyncio.gather(*(run(task, sample) for sample in range(samples))))
                    for task in tasks[start : start + at_once]
                )
                episodes += chain.from_iterable(await asyncio.gather(*groups))
        left_out = self.vetting.left_out if self.vetting else set()
        _require_few_errors([episode for episode in episodes if episode.task.id not in left_out], samples)
        return episodes

    async def _graded(self, task: Task, running: Awaitable[list[Episode]]) -> list[Episode]:
        group = await running
        if self.vetting and (exclusion := await self.vetting.exclusion(task)):
            return [replace(episode, verdict=exclusion) for episode in group]
        if isinstance(grader := self.agent.verifier, Grader):
            return await rewarded(grader, task, group, self.position())
        return group


def _require_few_errors(episodes: Sequence[Episode], samples: int) -> None:
    errors = [episode for episode in episodes if episode.verdict.score is None]
    if len(errors) > max(samples, _MAX_ERROR_SHARE * len(episodes)):
        raise TrainingError(
            f"{len(errors)} of {len(episodes)} episodes could not be graded. "
            f"The first, at {errors[0].task.origin}: {errors[0].verdict.reason}"
        )
