"""One call of a user's reward function, in whichever convention it was written: ours, TRL's or verl's."""

import asyncio
import copy
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from statistics import fmean
from types import SimpleNamespace
from typing import Any, Literal

from .base import InputError
from .task import Message, Task, Verdict
from .text import after_thinking, excerpt

Convention = Literal["plain", "trl", "verl"]
_TRL_NAMES = {"prompts", "completions", "completion_ids", "environments"}


@dataclass(frozen=True)
class Attempt:
    """What reward functions may see of an episode."""

    answer: str | None
    """What follows the thinking in the last turn; None when the episode was cut short."""
    messages: list[Message]
    """The policy's turns, and its tools' results."""
    token_ids: list[int]
    environment: Any = None

    @classmethod
    def of_text(cls, text: str) -> "Attempt":
        """With no model there are no tokens, so words stand in. Being fewer, they keep a length penalty in range."""
        return cls(after_thinking(text), [{"role": "assistant", "content": text}], [0] * len(text.split()))

    @property
    def text(self) -> str:
        return "\n".join(message["content"] for message in self.messages)


@dataclass(frozen=True)
class Position:
    """How far training is, for rewards that follow a schedule."""

    step: int = 1
    steps: int = 1


@dataclass(frozen=True)
class Returned:
    values: Sequence[float | Verdict | None] = ()
    """One an attempt. None is TRL's "does not apply"."""
    logged: dict[str, float] = field(default_factory=dict)
    failure: str = ""
    trace: str = ""


def convention_of(function: Callable[..., Any], name: str) -> Convention:
    signature = inspect.signature(function)
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    if "solution_str" in signature.parameters:
        return "verl"
    if _TRL_NAMES & signature.parameters.keys() or kinds == {inspect.Parameter.VAR_KEYWORD}:
        return "trl"
    try:
        signature.bind("task", "answer")
    except TypeError:
        raise InputError(
            f"{name} takes {signature}. A reward function takes (task, answer), TRL's (completions, **kwargs) "
            "or verl's (data_source, solution_str, ground_truth, extra_info)."
        ) from None
    return "plain"


@dataclass
class RewardCall:
    """TRL's functions get a task's whole group of attempts, and the others one attempt."""

    convention: Convention
    task: Task
    attempts: Sequence[Attempt]
    position: Position
    _logged: dict[str, list[float]] = field(default_factory=dict)

    def run(self, function: Callable[..., Any]) -> Returned:
        try:
            result = self._start(function)
            return self._read(asyncio.run(result) if inspect.iscoroutine(result) else result)
        except (Exception, SystemExit) as error:
            return _raised(error)

    async def run_async(self, function: Callable[..., Any]) -> Returned:
        try:
            return self._read(await self._start(function))
        except (Exception, SystemExit) as error:
            return _raised(error)

    def _start(self, function: Callable[..., Any]) -> Any:
        task = copy.deepcopy(self.task)  # The function may change what it is given.
        if self.convention == "plain":
            return function(task, self.attempts[0].answer)
        keywords = self._trl_keywords(task) if self.convention == "trl" else self._verl_keywords(task)
        parameters = inspect.signature(function).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return function(**{key: value for key, value in keywords.items() if takes_any or key in parameters})

    def _trl_keywords(self, task: Task) -> dict[str, Any]:
        count, step, steps = len(self.attempts), self.position.step, self.position.steps
        as_messages = any(isinstance(task.row.get(key), list) for key in ("prompt", "messages"))
        as_messages |= len(task.messages) > 1
        environments = [attempt.environment for attempt in self.attempts]
        return {
            **{key: [value] * count for key, value in task.row.items() if key not in ("prompt", "completion")},
            "prompts": [task.messages if as_messages else "".join(each["content"] for each in task.messages)] * count,
            "completions": [copy.deepcopy(each.messages) if as_messages else each.text for each in self.attempts],
            "completion_ids": [list(attempt.token_ids) for attempt in self.attempts],
            "trainer_state": SimpleNamespace(global_step=step, max_steps=steps, epoch=step / steps),
            "log_extra": lambda column, values: self._log(column, *values),
            "log_metric": lambda name, value: self._log(name, value),
            **({"environments": environments} if any(each is not None for each in environments) else {}),
        }

    def _verl_keywords(self, task: Task) -> dict[str, Any]:
        reward_model, extra_info = task.row.get("reward_model"), task.row.get("extra_info")
        truth = reward_model.get("ground_truth") if isinstance(reward_model, Mapping) else task.reference
        return {
            "data_source": task.row.get("data_source", task.source),
            "solution_str": self.attempts[0].text,
            "ground_truth": truth,
            "extra_info": {} if extra_info is None else extra_info,
        }

    def _log(self, name: str, *values: Any) -> None:
        for value in values:
            if isinstance(value, Real):
                self._logged.setdefault(str(name), []).append(float(value))

    def _read(self, result: Any) -> Returned:
        if self.convention == "trl":
            if not hasattr(result, "__len__") or isinstance(result, str | Mapping) or len(result) != len(self.attempts):
                return Returned(failure=f"returned {excerpt(repr(result))} for {len(self.attempts)} completions")
            values = [None if value is None else _number(value) for value in result]
        elif isinstance(result, Mapping) and "score" in result:
            for key in result.keys() - {"score"}:
                self._log(key, result[key])
            values = [_number(result["score"])]
        elif isinstance(result, Verdict) and isinstance(result.score, Real | None):
            values = [Verdict(result.score, str(result.reason))]
        else:
            values = [_number(result)]
        return Returned(values, {name: fmean(logged) for name, logged in self._logged.items()})


def _number(value: Any) -> float | Verdict:
    if hasattr(value, "__float__") and not isinstance(value, str):
        return float(value)
    return Verdict(None, f"returned {excerpt(repr(value))}, which is not a number")


def _raised(error: BaseException) -> Returned:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    trace = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return Returned(
        failure=f"raised {type(error).__name__}: {excerpt(str(error), 300)}",
        trace="".join(["Traceback (most recent call last):\n", *trace]).rstrip(),
    )
