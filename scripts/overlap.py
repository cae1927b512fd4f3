#!/usr/bin/env python
"""Steps a minute with and without overlap, through the real GRPO stage, where sampling and training take equally long.

The engine and the learner are stand-ins that only wait, so the figure is the loop's own.
"""

import argparse
import asyncio
import json
import random
import time
from collections.abc import Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from weightloop.rollouts.episode import Episode, Step
from weightloop.trainer import Config
from weightloop.trainer.learner.interface import Update
from weightloop.trainer.learner.sample import Sample
from weightloop.trainer.stages.grpo import Grpo, GrpoState
from weightloop.trainer.stages.stage import Workbench
from weightloop.verifiers.task import Task, Verdict


class SlowActor:
    """Samples one batch at a time, as a saturated server does."""

    engine = SimpleNamespace(paused=nullcontext)

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._busy = asyncio.Lock()

    async def attempt(self, tasks: Sequence[Task], adapter: Any, samples: int, *_: Any) -> list[Episode]:
        async with self._busy:
            await asyncio.sleep(self._seconds)
        return [
            Episode(task, "", [1, 2], [None, -1.0], 1, [Step(1, 2, "")], "answered", "", Verdict(random.random(), ""))
            for task in tasks
            for _ in range(samples)
        ]


class SlowLearner:
    dtype = torch.float32

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def adapter(self) -> None:
        return None

    def logprobs(self, samples: Sequence[Sample], *_: Any) -> list[list[float]]:
        return [[-1.0] for _ in samples]

    def step(self, *_: Any, **__: Any) -> Update:
        time.sleep(self._seconds)
        return Update(0.0, 0.0, 0.0, 0)


async def steps_a_minute(lag: int, steps: int, seconds: float) -> float:
    settings = {"model": "none", "tasks": {"path": "none"}, "verifier": {"kind": "math"}, "grpo": {"steps": steps}}
    tasks = [Task(str(number), str(number), [], "") for number in range(100)]
    actor: Any = SlowActor(seconds)
    learner: Any = SlowLearner(seconds)
    stage = Grpo(Workbench(Config.model_validate(settings), tasks, actor, learner, [], None, 0, lag), GrpoState())
    started = time.perf_counter()
    while stage.progress < 1:
        await stage.advance()
    return 60 * steps / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=0.5, help="to sample a step, and to train on one")
    options = parser.parse_args()
    serial, overlapped = (asyncio.run(steps_a_minute(lag, options.steps, options.seconds)) for lag in (0, 1))
    print(
        json.dumps({"lag_0": round(serial, 1), "lag_1": round(overlapped, 1), "ratio": round(overlapped / serial, 2)})
    )


if __name__ == "__main__":
    main()
