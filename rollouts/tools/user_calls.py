"""What comes of calling the user's code. Tool processes import this, so it imports nothing slow."""

import asyncio
import functools
import inspect
import os
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ...verifiers.user_code import load_object

_LOOP = asyncio.Runner()


class UserCodeError(Exception):
    """The user's code raised. The text outlasts the way from another process, as the cause does not."""

    message = trace = ""


def raised(error: BaseException) -> UserCodeError:
    wrapped = UserCodeError(f"{type(error).__name__}: {error}")
    wrapped.message = str(error) or type(error).__name__
    wrapped.trace = "".join(traceback.format_exception(error)).rstrip()
    wrapped.__cause__ = error
    return wrapped


def timed_out(name: str, seconds: float) -> TimeoutError:
    return TimeoutError(f"{name} did not return within {seconds:g} s (agent.tool_timeout)")


def as_text(result: Any) -> str:
    """A list of content blocks gives its text; the policy reads nothing else."""
    match result:
        case [{"type": "text" | "image"}, *_] if all(isinstance(block, dict) and _is_block(block) for block in result):
            return "\n".join(block["text"] if block["type"] == "text" else "(image)" for block in result)
    return str(result)


def _is_block(block: dict[str, Any]) -> bool:
    return isinstance(block.get("text"), str) if block.get("type") == "text" else block.keys() == {"type", "image"}


@dataclass(frozen=True)
class ProcessCall:
    """Runs in a process that serves all the functions at `places`. With no `place`, it only gives its process id."""

    places: tuple[str, ...]
    place: str | None = None
    arguments: dict[str, Any] | None = None

    def run(self, _: object) -> str | int | UserCodeError:
        functions = _functions(self.places)
        if self.place is None:
            return os.getpid()
        try:
            result = functions[self.place](**self.arguments or {})
            return as_text(_LOOP.run(_awaited(result)) if inspect.isawaitable(result) else result)
        except BaseException as error:
            return raised(error)


@functools.cache
def _functions(places: tuple[str, ...]) -> dict[str, Callable[..., Any]]:
    """Loaded together and once, so that all come from one version of their file."""
    return {place: load_object(place) for place in places}


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
