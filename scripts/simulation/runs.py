"""Simulated runs through the real gate: its plan, repairs, tests and decision. Only the scores are made up.

Every candidate gets freshly drawn tasks and probe items. Real candidates share theirs, which gives luck fewer chances.
"""

import asyncio
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from weightloop.trainer.gate.config import GateConfig
from weightloop.trainer.gate.evidence import Evidence, ProbeResult
from weightloop.trainer.gate.judging import Gate, Repair
from weightloop.trainer.gate.plan import plan_attempt
from weightloop.trainer.gate.statistics import Scores, score_bound, upper_bound

TASKS_FILE, PROBES_FILE = (Path(__file__).with_name(f"{name}.json") for name in ("real_tasks", "real_probes"))
TASK_PROBE = "400 pass-or-fail tasks"
CONFIG = GateConfig()


class RealTasks:
    """Tasks drawn from pairs of real checkpoints, mixed with pairs that went the other way to give any true gain."""

    def __init__(self, kind: str) -> None:
        own = _outcomes(kind)
        outcomes = np.concatenate((_outcomes("greedy")[: len(own)], own), axis=2)  # The greedy one comes first.
        pairs = [outcomes[:, list(pair)] for pair in itertools.permutations(range(outcomes.shape[1]), 2)]
        self._gained = np.concatenate([pair for pair in pairs if 0.1 <= _gain(pair) <= 0.2])
        self._lost = {False: self._gained[:, ::-1], True: min(pairs, key=_gain)}

    def draw(self, rng: np.random.Generator, groups: int, samples: int, gain: float, lopsided: bool) -> np.ndarray:
        """Greedy scores and mean scores, each by group, before and after. With `lopsided`, few groups lose much."""
        gained, lost = self._gained, self._lost[lopsided]
        share = (gain - _gain(lost)) / (_gain(gained) - _gain(lost))
        wins = rng.random((groups, 1, 1)) < share
        tasks = np.where(wins, rng.choice(gained, groups), rng.choice(lost, groups))
        chosen = rng.integers(1, tasks.shape[2], size=(groups, 1, samples))
        return np.stack((tasks[..., 0], np.take_along_axis(tasks, chosen, 2).mean(2)))


def _outcomes(kind: str) -> np.ndarray:
    """By task, checkpoint and attempt."""
    rows = json.loads(TASKS_FILE.read_bytes())[kind]
    return np.array([[list(map(int, passes)) for passes in row.split()] for row in rows])


def _gain(pairs: np.ndarray) -> float:
    return float(np.diff(pairs[..., 1:], axis=1).mean())


class RealProbe:
    """Items' drops as a damaged adapter had them, shrunk to any true drop."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._tolerance = CONFIG.drift_tolerance if name == "drift" else CONFIG.choice_tolerance
        self._items = None if name == TASK_PROBE else json.loads(PROBES_FILE.read_bytes())[name]

    def judge(self, rng: np.random.Generator, harm: float, alpha: float) -> ProbeResult:
        """`harm` is the true drop, in tolerances."""
        drop = harm * self._tolerance
        if self._items is None:
            bound = score_bound(rng.choice([1.0, -1.0, 0.0], 400, p=[0.05 + drop, 0.05, 0.9 - drop]), alpha)
        else:
            drops, sizes = np.array(self._items["drops"]), np.array(self._items["sizes"], dtype=float)
            drawn = rng.integers(len(drops), size=len(drops))
            bound = upper_bound(drops[drawn] * drop * sizes.sum() / drops.sum(), sizes[drawn], alpha)
        status = "passed" if bound <= self._tolerance else "failed"
        return ProbeResult(name=self.name, unit="probability", bound=bound, tolerance=self._tolerance, status=status)


@dataclass(frozen=True)
class Weights:
    """Stands in for an adapter."""

    gain: float
    """Over the incumbent."""
    harm: float = 0.1
    """Against the base, in tolerances. Real healthy adapters have about this much."""
    greedy_gain: float | None = None
    """Where the gate samples. None is whatever the real checkpoints did greedily on the drawn tasks."""


@dataclass(frozen=True)
class Scenario:
    groups: int
    stages: int
    train: Callable[[int, Weights], Weights]
    """From the stage's number and its parent. A repair changes nothing: the worst case, as it is only one more try."""
    probe: str = "drift"
    paraphrases: int = 1
    lopsided: bool = False


class Simulation:
    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        self._scenario, self._rng = scenario, np.random.default_rng(seed)
        self._tasks = {False: RealTasks("greedy"), True: RealTasks("sampled")}
        self._probe = RealProbe(scenario.probe)

    def runs(self, count: int) -> list[list[tuple[Weights, Evidence]]]:
        async def each() -> list[list[tuple[Weights, Evidence]]]:
            return [await self._run() for _ in range(count)]

        return asyncio.run(each())

    async def judge(self, adapter: Any, alpha: float) -> list[ProbeResult]:
        return [self._probe.judge(self._rng, adapter.harm, alpha)]

    async def _run(self) -> list[tuple[Weights, Evidence]]:
        scenario, history = self._scenario, []
        parent = accepted = Weights(0, 0)
        for stage in range(scenario.stages):
            candidate: Any = scenario.train(stage, parent)
            plan = plan_attempt(CONFIG, scenario.groups, scenario.stages, stage, [found for _, found in history])
            drawn = self._tasks[plan.samples > 1].draw(
                self._rng, scenario.groups, plan.samples, candidate.gain, scenario.lopsided
            )
            if candidate.greedy_gain is not None:
                drawn[0] = self._tasks[False].draw(self._rng, scenario.groups, 1, candidate.greedy_gain, False)[0]

            async def score(adapter: Any, samples: int, drawn: np.ndarray = drawn) -> Scores:
                return self._scores(drawn[int(samples > 1), :, int(adapter is not None)].tolist())

            repair = Repair(lambda scale, same=candidate: same, parent_is_unproven=parent is not accepted)
            _, evidence = await Gate([self], score).attempt(candidate, None, plan, repair)
            history.append((candidate, evidence))
            accepted = candidate if evidence.decision == "accepted" else accepted
            parent = accepted if evidence.harmful else candidate
        return history

    def _scores(self, groups: Sequence[float]) -> Scores:
        """Paraphrases pass and fail together, which is the worst case."""
        tasks = [str(task) for task in range(self._scenario.paraphrases)]
        return {str(group): dict.fromkeys(tasks, score) for group, score in enumerate(groups)}


def no_gain(stage: int, parent: Weights) -> Weights:
    return Weights(0)


def ten_points_by_stage(last: int) -> Callable[[int, Weights], Weights]:
    return lambda stage, parent: Weights(0.1 * (stage == last))


def sharpened(greedy_gain: float) -> Callable[[int, Weights], Weights]:
    return lambda stage, parent: Weights(0.1, greedy_gain=greedy_gain)


def at_the_tolerance(stage: int, parent: Weights) -> Weights:
    return Weights(0.1, harm=1)


def small_drops(stage: int, parent: Weights) -> Weights:
    return Weights(0.1, harm=parent.harm + 0.125)


def accepts(history: Sequence[tuple[Weights, Evidence]]) -> bool:
    return any(evidence.decision == "accepted" for _, evidence in history)


def accepts_the_gain(history: Sequence[tuple[Weights, Evidence]]) -> bool:
    return accepts([(weights, evidence) for weights, evidence in history if weights.gain])


def passes_harm(history: Sequence[tuple[Weights, Evidence]]) -> bool:
    return any(weights.harm >= 1 and evidence.probes[0].passed for weights, evidence in history)
