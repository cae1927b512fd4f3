"""A user's reward function, held to its range and its time."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite

from .config import ENVIRONMENT, RewardConfig
from .reward_calls import Attempt, Convention, Position, Returned, RewardCall, convention_of
from .reward_runners import (
    BesideEnvironments,
    EnvironmentRunner,
    Hung,
    LoopRunner,
    ProcessRunner,
    ThreadRunner,
    is_async,
)
from .task import Task, Verdict
from .user_code import load_object

_MAX_TASKS_HUNG = 3
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Value:
    number: float | None = None
    """None, with no error, where the function does not apply or was not asked."""
    reason: str = ""
    error: str = ""
    logged: dict[str, float] = field(default_factory=dict)


class RewardFunction:
    def __init__(
        self, config: RewardConfig, name: str, warn: Callable[[str], None], beside: BesideEnvironments | None = None
    ) -> None:
        """`beside` is given where episodes have an environment."""
        self.config = config
        self.name = name
        self._warn = warn
        self._warned: set[bool] = set()
        self._hung_on: set[str] = set()
        if beside and config.function == ENVIRONMENT:
            self.convention: Convention = "trl"
            self._runner = EnvironmentRunner(None, beside)
            return
        function = load_object(config.function)
        self.convention = convention_of(function, config.function)
        if beside and self.convention == "trl":
            self._runner = EnvironmentRunner(function, beside)
        elif is_async(function):
            self._runner = LoopRunner(function, config.timeout)
        elif config.function.startswith("__main__:"):
            self._runner = ThreadRunner(function, config.timeout)
        else:
            self._runner = ProcessRunner(config.function, config.timeout)

    async def __call__(self, task: Task, attempts: Sequence[Attempt], position: Position) -> list[Value]:
        if self.convention == "trl":
            return await self._values(RewardCall("trl", task, attempts, position))

        async def one(attempt: Attempt) -> Value:
            if attempt.answer is None:
                return Value(self.config.range[0])
            call = RewardCall(self.convention, task, [replace(attempt, environment=None)], position)
            return (await self._values(call))[0]

        return await asyncio.gather(*map(one, attempts))

    def close(self) -> None:
        self._runner.close()

    async def _values(self, call: RewardCall) -> list[Value]:
        returned = await self._run(call)
        if returned.failure:
            return [self._error(call.task, returned.failure, returned.trace)] * len(call.attempts)
        logged = {name: value for name, value in returned.logged.items() if isfinite(value)}
        return [self._checked(call.task, value, logged) for value in returned.values]

    async def _run(self, call: RewardCall) -> Returned:
        async with self._runner.slots.one():
            # Calls that hang one after another would take hours to add up to a stop.
            if len(self._hung_on) >= _MAX_TASKS_HUNG and not isinstance(self._runner, LoopRunner):
                return Returned(failure=f"is no longer called, since it hung on {_MAX_TASKS_HUNG} tasks in a row")
            returned = await self._runner(call)
            self._hung_on = self._hung_on | {call.task.id} if isinstance(returned, Hung) else set()
            return returned

    def _checked(self, task: Task, value: float | Verdict | None, logged: dict[str, float]) -> Value:
        number, reason = (value.score, value.reason) if isinstance(value, Verdict) else (value, "")
        if number is None:
            return Value(logged=logged) if value is None else self._error(task, reason or "gave no score")
        low, high = self.config.range
        if not low - _ROUNDING <= number <= high + _ROUNDING:
            cure = "; if that is meant, set its `range` under `rewards`" if isfinite(number) else ""
            return self._error(task, f"returned {number:g}, which is outside [{low:g}, {high:g}]{cure}")
        return Value(min(max(float(number), low), high), reason, logged=logged)

    def _error(self, task: Task, failure: str, trace: str = "") -> Value:
        """Shows the first error, and the first that has a traceback."""
        error = f"the reward function `{self.name}` {failure}"
        if not self._warned & {True, bool(trace)}:
            self._warned.add(bool(trace))
            self._warn(f"{task.origin}: {error}. Further errors are only counted.\n{trace}".rstrip())
        return Value(error=error)
