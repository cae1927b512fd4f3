"""A class written for TRL's `environment_factory`: an instance for each episode, whose methods are its tools."""

import asyncio
import copy
import inspect
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ...verifiers.base import InputError
from ...verifiers.task import Task
from ...verifiers.user_code import load_object
from .functions import TypedFunction, as_text
from .threads import UserCodeError, UserThreads
from .tool import Tool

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
        self._threads = threads
        if not callable(getattr(probe, "reset", None)):
            raise InputError(f"{name} has no `reset` method. Add `def reset(self, **row)`.")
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
        try:
            return cls(name, await threads.call(name, load_object(name), {}), threads)
        except (UserCodeError, TimeoutError) as error:
            raise InputError(f"agent.environment: calling {name} with no arguments failed: {error}") from error

    async def start(self, task: Task) -> Started:
        instance = await self._threads.call("the environment's constructor", self._factory, {})
        row = copy.deepcopy({"prompt": task.messages, **task.row})
        observation = await self._threads.call("reset", instance.reset, row)
        if observation is not None:
            values = {field.name: getattr(task, field.name) for field in fields(Task)}
            task = ObservedTask(**values, observation=as_text(observation))
        turn = asyncio.Lock()
        return Started(instance, task, [_in_order(tool, turn) for tool in self._tools_of(instance)])

    def _tools_of(self, instance: Any) -> list[Tool]:
        return [method.tool(getattr(instance, method.name), self._threads) for method in self._methods]


def _in_order(tool: Tool, turn: asyncio.Lock) -> Tool:
    async def run(task: Task, arguments: Any) -> str:
        async with turn:  # First come, first served.
            return await tool.run(task, arguments)

    return replace(tool, run=run)


async def _outside_an_episode(task: Task, arguments: Any) -> str:
    raise RuntimeError("an environment's tools run only in an Agent that was given the toolbox itself")
