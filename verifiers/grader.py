"""All that scores a job's episodes: the verifier of each task, and the user's reward functions."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import fsum, nextafter
from typing import Any

from .base import InputError
from .config import RewardConfig, VerifierConfig
from .reward_calls import Attempt, Position
from .reward_function import RewardFunction, Value
from .reward_runners import BesideEnvironments
from .task import Task, Verdict
from .verifier import Verifier

_LEFT_TO_FUNCTIONS = Verdict(None, "only reward functions grade this task")
_NO_POSITION = Position()
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Grade:
    verdict: Verdict
    components: dict[str, float | None] = field(default_factory=dict)
    shaping: float = 0.0
    penalty: float = 0.0
    """The part of `shaping` from functions that gave less than 0."""


class Grader:
    """As a `Verifier` it gives each task's own verifier's verdict. `grade` then adds the reward functions."""

    def __init__(
        self,
        default: VerifierConfig | None,
        by_source: Mapping[str, VerifierConfig],
        rewards: Sequence[RewardConfig],
        build: Callable[[VerifierConfig], Verifier],
        warn: Callable[[str], None],
        beside: BesideEnvironments | None = None,
    ) -> None:
        self.has_environment = beside is not None
        self.functions = [
            RewardFunction(reward, name, warn, beside) for reward, name in zip(rewards, _names(rewards), strict=True)
        ]
        self.has_outcome_function = any(reward.role == "outcome" for reward in rewards)
        self._default = default
        self._by_source = dict(by_source)
        self._by_kind: dict[str, VerifierConfig] = {}
        self._build = build
        self._verifiers: dict[int, Verifier] = {}
        self._no_values: dict[str, Any] = {}

    def route(self, task: Task) -> VerifierConfig | None:
        """None where the reward functions alone say what is right."""
        if (named := self._by_source.get(task.source, self._default)) or self.has_outcome_function:
            return named
        if task.kind is None:
            only_shaping = " Shaping cannot say what is right." if self.functions else ""
            raise InputError(
                f"{task.origin}: nothing grades this task.{only_shaping} "
                "Set verifier.kind, such as verifier.kind=math, or name a function in 'rewards=[file.py:name]'."
            )
        if task.kind not in self._by_kind:
            self._by_kind[task.kind] = VerifierConfig.model_validate({"kind": task.kind})
        return self._by_kind[task.kind]

    def verifier_of(self, task: Task) -> Verifier | None:
        if (config := self.route(task)) is None:
            return None
        if id(config) not in self._verifiers:
            self._verifiers[id(config)] = self._build(config)
        return self._verifiers[id(config)]

    def admit(self, tasks: Sequence[Task]) -> None:
        """Fails now if a task has no grader. Also notes the columns, since TRL gives every row all of them."""
        for task in tasks:
            self.verifier_of(task)
        if any(function.convention == "trl" for function in self.functions):
            self._no_values = {column: None for task in tasks for column in task.row}

    async def __call__(self, task: Task, answer: str) -> Verdict:
        verifier = self.verifier_of(task)
        return await verifier(task, answer) if verifier else _LEFT_TO_FUNCTIONS

    async def objection(self, task: Task) -> str | None:
        verifier = self.verifier_of(task)
        return await verifier.objection(task) if verifier else None

    def close(self) -> None:
        for part in (*self.functions, *self._verifiers.values()):
            part.close()

    async def grade(
        self, task: Task, attempts: Sequence[Attempt], verdicts: Sequence[Verdict], position: Position = _NO_POSITION
    ) -> list[Grade]:
        """A group of attempts at one task, with the verdicts that they have so far."""
        if not self.functions:
            return [Grade(verdict) for verdict in verdicts]
        if self._no_values:
            task = replace(task, row=self._no_values | dict(task.row))
        columns = await asyncio.gather(*(function(task, attempts, position) for function in self.functions))
        rows = zip(attempts, verdicts, zip(*columns, strict=True), strict=True)
        return [self._combined(attempt, verdict, values) for attempt, verdict, values in rows]

    async def grade_texts(self, task: Task, texts: Sequence[str]) -> list[Grade]:
        """Answers that no episode produced. They have no environment, so where one is needed only verifiers grade."""
        verdicts = await asyncio.gather(*(self(task, text) for text in texts))
        if self.has_environment:
            return [Grade(verdict) for verdict in verdicts]
        return await self.grade(task, [Attempt.of_text(text) for text in texts], verdicts)

    def _combined(self, attempt: Attempt, verdict: Verdict, values: Sequence[Value]) -> Grade:
        verified = verdict is not _LEFT_TO_FUNCTIONS
        components: dict[str, float | None] = {}
        outcomes = [(1.0, verdict)] if verified else []
        shaping = penalty = 0.0
        for function, value in zip(self.functions, values, strict=True):
            components[function.name] = value.number
            components |= {f"{function.name}/{name}": number for name, number in value.logged.items()}
            if value.number is None:
                continue
            if function.config.role == "shaping":
                shaping += function.config.weight * value.number
                penalty += min(function.config.weight * value.number, 0.0)
            elif attempt.answer is not None:
                outcome, surplus = _outcome(function, value.number, value.reason)
                outcomes.append((function.config.weight, outcome))
                shaping += function.config.weight * surplus
        if verified and verdict.score is None:
            return Grade(verdict, components)
        if error := next((value.error for value in values if value.error), None):
            return Grade(Verdict(None, error), components)
        if attempt.answer is None:
            unfinished = verdict if verified else Verdict(0.0, "there is no finished answer")
            return Grade(unfinished, components, shaping, penalty)
        return Grade(_overall(outcomes), components, shaping, penalty)


def _outcome(function: RewardFunction, number: float, reason: str) -> tuple[Verdict, float]:
    """The pass mark scores 1. What lies above it still orders the right answers, as shaping."""
    (low, high), mark = function.config.range, function.config.pass_mark
    mark = high if mark is None else mark
    passed = number >= mark - _ROUNDING * (mark - low)
    reason = reason or f"`{function.name}` gave {number:g}" + ("" if passed else f", and {mark:g} passes")
    return Verdict(1.0 if passed else (number - low) / (mark - low), reason), max(number - mark, 0) / (mark - low)


def _overall(outcomes: list[tuple[float, Verdict]]) -> Verdict:
    """The weighted mean, which passes only when every outcome does."""
    if not outcomes:
        return Verdict(None, "every reward function that gives an outcome returned None")
    failed = [verdict.reason for _, verdict in outcomes if verdict.status != "passed"]
    if not failed:
        return Verdict(1.0, "; ".join(verdict.reason for _, verdict in outcomes))
    mean = fsum(weight * (verdict.score or 0) for weight, verdict in outcomes) / fsum(weight for weight, _ in outcomes)
    return Verdict(min(mean, nextafter(1.0, 0)), "; ".join(failed))


def _names(rewards: Sequence[RewardConfig]) -> list[str]:
    names = [reward.function.rpartition(":")[2] for reward in rewards]
    return [f"{name}-{number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
