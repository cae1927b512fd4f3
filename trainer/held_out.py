"""Scores on a fixed set of held-out tasks, each policy's computed once."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..rollouts.episode import Episode, version_of
from ..rollouts.model.adapter import Adapter
from ..verifiers.base import InputError
from ..verifiers.task import Task
from .actor import Actor
from .evaluation import Evaluation, attempt_held_out, evaluation_of
from .lineage.folder import read_model, write_model

Confirm = Callable[[Sequence[Episode], Adapter | None], Awaitable[None]]


@dataclass(frozen=True)
class HeldOut:
    actor: Actor
    tasks: Sequence[Task]
    seed: int
    cache: Path
    key: str
    """Starts the names of its files. Another agent, verifier or database needs another key or folder."""
    confirm: Confirm | None = None
    """Raises unless the episodes came from the adapter."""

    async def evaluate(self, adapter: Adapter | None, samples: int, label: str) -> Evaluation:
        path = self.cache / f"{self.key}-{version_of(adapter)}.json"
        with suppress(InputError):  # A missing or damaged file is only computed again.
            cached = read_model(path, Evaluation)
            if [(r.task, len(r.scores)) for r in cached.results] == [(task.id, samples) for task in self.tasks]:
                return cached
        episodes = await attempt_held_out(self.actor, self.tasks, adapter, samples, self.seed, label)
        if self.confirm:
            await self.confirm(episodes, adapter)
        evaluation = evaluation_of(episodes, samples)
        write_model(path, evaluation)
        return evaluation
