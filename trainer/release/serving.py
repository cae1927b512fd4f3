"""`serve` and `ask`."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...verifiers.base import InputError
from ...verifiers.databases.address import is_url
from ..errors import TrainingError
from ..event_loop import run_job
from ..lineage.checkpoints import find_run
from ..results import Turn
from ..tracking.progress import Progress

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000


class Serving(BaseModel):
    url: str
    """An OpenAI client's `base_url`."""
    model: str
    version: str
    """At the start."""
    engine: str


class Answer(BaseModel):
    answer: str
    finished: bool
    """False when one of the agent's limits cut it off."""
    version: str
    turns: list[Turn]
    prompt_tokens: int
    completion_tokens: int


@asynccontextmanager
async def open_server(
    checkpoint: str | Path,
    overrides: Sequence[str] = (),
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    database: str | Path | None = None,
    columns: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> AsyncIterator[Serving]:
    """Serves for as long as the block lasts. Port 0 is any free one."""
    from ...rollouts.serving.access import Access
    from ...rollouts.serving.server import open_http
    from .following import Follower, wanted_checkpoint
    from .versions import Preparation, open_versions

    access, name = Access.for_host(host), str(checkpoint)
    first = wanted_checkpoint(name)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(access.listen(port))
        prepare = Preparation(overrides, _columns(database, columns))
        versions, engine = await stack.enter_async_context(open_versions(first, prepare))
        follower = Follower(name, versions.load, (first, await versions.load(first)), Progress(progress).say)
        stack.push_async_callback(follower.close)
        model = (found[0].path if (found := find_run(name)) else Path(name)).resolve().name
        url = await stack.enter_async_context(open_http(model, follower.current, access, listener))
        yield Serving(url=url, model=model, version=(await follower.current()).name, engine=engine)


def serve(
    checkpoint: str | Path, overrides: Sequence[str] = (), *, ready: Callable[[Serving], None] = print, **options: Any
) -> None:
    """Serves until SIGINT or SIGTERM, and then finishes the requests in progress. `options` are `open_server`'s."""

    async def until_stopped() -> None:
        if task := asyncio.current_task():
            for stop in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
        with suppress(asyncio.CancelledError):
            async with open_server(checkpoint, overrides, **options) as serving:
                ready(serving)
                await asyncio.Event().wait()

    asyncio.run(until_stopped())


def ask(
    checkpoint: str | Path,
    question: str,
    overrides: Sequence[str] = (),
    *,
    database: str | Path | None = None,
    columns: Mapping[str, Any] | None = None,
) -> Answer:
    """The greedy answer of the agent that `serve` would run, tools included."""
    return run_job(_ask(str(checkpoint), question, overrides, _columns(database, columns)))


async def _ask(name: str, text: str, overrides: Sequence[str], columns: Mapping[str, Any]) -> Answer:
    from ...rollouts.serving.answering import Answering, ToolFault
    from ...rollouts.serving.client_tools import SampledTurns
    from ...rollouts.serving.limits import Refusal
    from ...rollouts.serving.question import read_question
    from .following import wanted_checkpoint
    from .versions import Preparation, open_versions

    checkpoint = wanted_checkpoint(name)
    try:
        question = read_question({"messages": [{"role": "user", "content": text}]})
        async with open_versions(checkpoint, Preparation(overrides, columns)) as (versions, _):
            reply = await Answering(await versions.load(checkpoint), question, SampledTurns()).reply()
    except Refusal as refusal:
        raise InputError(str(refusal)) from None
    except ToolFault as fault:
        raise TrainingError(str(fault)) from None
    return Answer(
        answer=reply.content,
        finished=reply.finish == "stop",
        version=checkpoint.name,
        turns=[Turn(text=step.text, observations=[call.observation for call in step.calls]) for step in reply.steps],
        prompt_tokens=reply.prompt_tokens,
        completion_tokens=reply.completion_tokens,
    )


def _columns(database: str | Path | None, columns: Mapping[str, Any] | None) -> dict[str, Any]:
    columns = dict(columns or {})
    if place := str(database or columns.get("database") or ""):
        if not (is_url(place) or Path(place).expanduser().is_file()):
            raise InputError(f"The database {place} is neither a file nor a URL.")
        columns["database"] = place if is_url(place) else str(Path(place).expanduser().absolute())
    return columns
