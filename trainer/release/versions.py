"""One base model in an engine, and the checkpoints that answer on it."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...rollouts.agent import Agent
from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Engine, Request
from ...rollouts.prompts import opening_messages
from ...rollouts.serving.version import Version, blank_task, database_needs, unfilled_columns, ungraded
from ...rollouts.tools.toolbox import Toolbox, open_toolbox
from ...verifiers.base import InputError, digest
from ..config import Config
from ..lineage.checkpoints import Checkpoint
from ..lineage.records import Record
from .settings import database_columns, settings_of, stored_with

if TYPE_CHECKING:
    from ...rollouts.model.adapter import Adapter


@dataclass
class Preparation:
    """All of a version that can be had, and refused, before any weights load."""

    overrides: Sequence[str]
    columns: Mapping[str, Any]
    _found: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __call__(self, checkpoint: Checkpoint) -> tuple[Config, dict[str, Any], "Adapter | None"]:
        config, columns = settings_of(checkpoint, self.overrides), dict(self.columns)
        if "database" not in columns and (needs := database_needs(config.agent) - set(columns)):
            run = checkpoint.record.run if isinstance(checkpoint.record, Record) else 1
            if (key := digest(stored_with(checkpoint).tasks, run, sorted(needs))) not in self._found:
                self._found[key] = database_columns(checkpoint, needs)
            columns |= self._found[key]
        unfilled = sorted(filter(str.isidentifier, unfilled_columns(config.agent, columns)))
        if unfilled and config.agent.environment:
            raise InputError(
                f"The agent needs `{unfilled[0]}`, and with an environment no request may give it. "
                f"Add --column {unfilled[0]}=TEXT."
            )
        opening_messages(config.agent, blank_task(config.agent, columns))
        return config, columns, checkpoint.load_adapter()


class _Toolboxes:
    """Each is held open by a task of its own, as an MCP client must be closed by the task that opened it."""

    def __init__(self) -> None:
        self._open: dict[str, Toolbox] = {}
        self._holders: list[asyncio.Task[None]] = []

    async def get(self, config: Config) -> Toolbox:
        key = config.model_dump_json(include={"agent", "sandbox"})
        if key not in self._open:
            opened: asyncio.Future[Toolbox] = asyncio.get_running_loop().create_future()
            self._holders.append(holder := asyncio.create_task(self._hold(config, opened)))
            await asyncio.wait([opened, holder], return_when=asyncio.FIRST_COMPLETED)
            if holder.done():
                self._holders.pop().result()
            self._open[key] = opened.result()
        return self._open[key]

    async def close(self) -> None:
        for holder in self._holders:
            holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)

    @staticmethod
    async def _hold(config: Config, opened: asyncio.Future[Toolbox]) -> None:
        async with open_toolbox(config.agent, config.sandbox) as toolbox:
            opened.set_result(toolbox)
            with suppress(asyncio.CancelledError):  # So that its servers are closed in the ordinary way.
                await asyncio.Event().wait()


@dataclass(frozen=True)
class Versions:
    first: Checkpoint
    prepare: Preparation
    chat: ChatFormat
    engine: Engine
    toolboxes: _Toolboxes

    async def load(self, checkpoint: Checkpoint) -> Version:
        if (checkpoint.revision, checkpoint.model_hash) != (self.first.revision, self.first.model_hash):
            raise InputError(f"{checkpoint.name} was made on another revision of the base model than the one loaded.")
        config, columns, adapter = await asyncio.to_thread(self.prepare, checkpoint)
        toolbox = await self.toolboxes.get(config)
        agent = Agent(config.agent, self.chat, self.engine, ungraded, toolbox)
        prompt = agent.prompt_tokens(blank_task(config.agent, columns))
        if len(prompt) >= self.engine.context_length:
            raise InputError(f"The agent's prompt alone fills the context of {self.engine.context_length} tokens.")
        # The engine may yet refuse the adapter, and no client should be the one to find out.
        with self.engine.session() as generate:
            await generate(Request(prompt, 1, adapter, 0, 0, frozenset()))
        return Version(checkpoint.name, adapter, agent, toolbox, columns)


@asynccontextmanager
async def open_versions(first: Checkpoint, prepare: Preparation) -> AsyncIterator[tuple[Versions, str]]:
    """Also gives the kind of engine."""
    config, _, adapter = prepare(first)
    async with AsyncExitStack() as stack:
        toolboxes = _Toolboxes()
        stack.push_async_callback(toolboxes.close)
        await toolboxes.get(config)

        from ...rollouts.embedded.live import open_live
        from ..base_model import inspect_model
        from ..hardware.plan import actual_placement, default_device

        base = inspect_model(config.model, first.revision, config.hardware.precision, default_device())
        placement, _ = actual_placement(config.hardware.model_copy(update={"lag": 0}), ranks=0)
        if placement.engine == "embedded":
            opening = open_live(base.source.load(), base.chat.decode)
        else:
            ranks = [len(change.down) for change in adapter.changes().values()] if adapter else [1]
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="weightloop-")))
            opening = base.open_engine(config, placement, scratch, max(*ranks, stored_with(first).rank))
        engine = await stack.enter_async_context(opening)
        yield Versions(first, prepare, base.chat, engine, toolboxes), placement.engine
