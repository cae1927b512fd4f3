"""A class written for TRL's `environment_factory`: an instance for each episode, whose methods are its tools."""

import asyncio
import copy
import inspect
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

from ...verifiers.base import InputError
from ...verifiers.task import Task
from ...verifiers.user_code import load_object
from .functions import TypedFunction
from .threads import UserThreads
from .tool import Tool
from .user_calls import UserCodeError, as_text

_NOT_TOOLS = ("reset", "get_reward")


@dataclass(frozen=True)
class ObservedTask(Task):
    """A task with what one episode's `reset` returned, so that the episode's prompt can be made again."""

    observation: str = ""


@dataclass(frozen=True)
class Started:
    instance: Any
    task: Task
    tools: list[Tool]


class Environment:
    def __init__(self, name: str, probe: Any, threads: UserThreads) -> None:
        self._factory = load_object(name)
        self.threads = threads
        if not callable(getattr(probe, "reset", None)):
            raise InputError(f"{name} has no `reset` method. Add `def reset(self, **row)`.")
        self._name, self._reset = name, inspect.signature(probe.reset)
        # Listed on the class, as on the instance it would evaluate properties.
        self._methods = [
            TypedFunction(method, getattr(probe, method), f"{name}.{method}")
            for method, _ in inspect.getmembers(type(probe), inspect.isfunction)
            if not method.startswith("_") and method not in _NOT_TOOLS
        ]
        self.tools = [replace(tool, run=_outside_an_episode) for tool in self._tools_of(probe)]
        """To describe, not to run."""

    @classmethod
    async def open(cls, name: str, threads: UserThreads) -> Self:
        # Imported where its methods will run, since a connection that its module opens may refuse other threads.
        await threads.load(name)
        try:
            return cls(name, await threads.call(name, load_object(name), {}), threads)
        except (UserCodeError, TimeoutError) as error:
            raise InputError(f"agent.environment: calling {name} with no arguments failed: {error}") from error

    def require_fit(self, task: Task) -> None:
        try:
            self._reset.bind(**_row(task))
        except TypeError as error:
            raise InputError(
                f"{self._name}.reset cannot take the columns of {task.origin or 'a task'} ({', '.join(_row(task))}): "
                f"{error}. Each parameter needs a default or a column (when serving, a --column), "
                "and other columns need `**row`."
            ) from None

    async def start(self, task: Task) -> Started:
        instance = await self.threads.call("the environment's constructor", self._factory, {})
        row = copy.deepcopy(_row(task))
        observation = await self.threads.call("reset", instance.reset, row)
        if observation is not None:
            values = {field.name: getattr(task, field.name) for field in fields(Task)}
            task = ObservedTask(**values, observation=as_text(observation))
        turn = asyncio.Lock()
        return Started(instance, task, [_in_order(tool, turn) for tool in self._tools_of(instance)])

    def _tools_of(self, instance: Any) -> list[Tool]:
        return [
            method.tool(partial(self.threads.call, method.name, getattr(instance, method.name)))
            for method in self._methods
        ]


def _row(task: Task) -> dict[str, Any]:
    """As in TRL, `prompt` is messages: a served request has no file whose form it could keep."""
    return {**task.row, "prompt": task.messages}


def _in_order(tool: Tool, turn: asyncio.Lock) -> Tool:
    async def run(task: Task, arguments: Any) -> str:
        async with turn:  # First come, first served.
            return await tool.run(task, arguments)

    return replace(tool, run=run)


async def _outside_an_episode(task: Task, arguments: Any) -> str:
    raise RuntimeError("an environment's tools run only in an Agent that was given the toolbox itself")
