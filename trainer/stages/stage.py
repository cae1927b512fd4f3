"""What stages are given, and what the run loop asks of them."""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from pydantic import BaseModel

from ...rollouts.episode import Episode
from ...rollouts.model.adapter import Adapter
from ...verifiers.base import derive_seed
from ...verifiers.task import Task
from ..actor import Actor
from ..config import Config
from ..interruption import Interruption
from ..learner.interface import Learning
from ..learner.sample import Sample
from ..results import Alarm

Metrics = dict[str, float | None]
Result = TypeVar("Result")
_EARLIER_PER_GENERAL = 2


@dataclass(frozen=True)
class Workbench:
    """Holds the train split alone, so that no stage can see the gate's tasks."""

    config: Config
    tasks: Sequence[Task]
    actor: Actor
    learner: Learning
    rehearsal: Sequence[Sample]
    parent: Adapter | None
    stage_index: int
    """In the whole lineage."""
    lag: int = 0
    interruption: Interruption = field(default_factory=Interruption)
    earlier: Sequence[Sequence[Sample]] = ()
    """For each earlier run, verified answers to its training tasks."""

    def seed(self, *parts: object) -> int:
        return derive_seed(self.config.seed, self.stage_index, *parts)

    def random(self, *parts: object) -> random.Random:
        return random.Random(self.seed(*parts))

    def with_rehearsal(self, samples: Sequence[Sample], *parts: object) -> list[Sample]:
        draw, count = self.random("rehearsal", *parts), self.config.rehearsal
        general = draw.sample(self.rehearsal, min(count, len(self.rehearsal)))
        runs = draw.choices(self.earlier, k=_EARLIER_PER_GENERAL * count) if self.earlier else []
        return [*samples, *general, *map(draw.choice, runs)]

    async def on_learner(self, work: Callable[[], Result]) -> Result:
        """From here to the end of the stage's `advance`, a signal waits: change the stage's state only after this."""
        self.interruption.hold()
        async with self.actor.engine.paused():
            return await asyncio.to_thread(work) if self.lag else work()


@dataclass(frozen=True)
class Advance:
    metrics: Metrics
    episodes: Sequence[Episode] = ()


class Stage(Protocol):
    @property
    def state(self) -> BaseModel:
        """With the learner's weights and optimizer, all that is needed to go on."""
        ...

    @property
    def progress(self) -> float:
        """From 0, and exactly 1 when the stage is over."""
        ...

    async def advance(self) -> Advance:
        """One piece of work, after which the run may be saved."""
        ...

    def report(self) -> "StageReport": ...

    async def close(self) -> None:
        """Cancel any sampling that is running ahead."""


@dataclass(frozen=True)
class StageReport:
    updates: int
    counts: dict[str, float]
    sentence: str
    alarms: Sequence[Alarm] = ()


def decayed(rate: float, progress: float) -> float:
    """Falls to a fifth, so that a stage does not end on one noisy step."""
    return rate * (1 - 0.8 * progress)
