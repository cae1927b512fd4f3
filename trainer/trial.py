"""Checkpoints of one base model, loaded to attempt a config's tasks without training."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..rollouts.agent import Agent
from ..rollouts.engine import Engine
from ..rollouts.tools.toolbox import open_toolbox
from .config import Config
from .data import Data, load_data
from .grading import build_grader
from .lineage.checkpoints import Checkpoint
from .tracking.progress import Progress

if TYPE_CHECKING:
    from ..rollouts.model.adapter import Adapter
    from .actor import Actor
    from .base_model import BaseModelInfo


@dataclass(frozen=True)
class Trial:
    data: Data
    base: "BaseModelInfo"
    actor: "Actor"
    adapters: "list[Adapter | None]"
    """One for each checkpoint."""


@asynccontextmanager
async def open_trial(
    checkpoints: Sequence[Checkpoint], config: Config, split: str, progress: Progress
) -> AsyncIterator[Trial]:
    """No task that one of the checkpoints was trained on is held out."""
    first = checkpoints[0]
    async with AsyncExitStack() as stack:
        for checkpoint in checkpoints:
            checkpoint.require_base(first.model)
        toolbox = await stack.enter_async_context(open_toolbox(config.agent, config.sandbox))
        grader = stack.enter_context(closing(build_grader(config, toolbox)))
        data = await load_data(config, grader, frozenset().union(*map(Checkpoint.trained_on, checkpoints)))
        data.require(split)
        if data.not_held_out and split != "train":
            progress.say(f"{data.not_held_out:,} tasks are not held out, since the checkpoint was trained on them.")
        revision = first.revision or (config.revision if first.model == config.model else None)

        from .actor import Actor
        from .base_model import inspect_model
        from .foreign import load_any_adapter, with_added_tokens
        from .hardware.plan import default_device

        if first.model != config.model and Path(first.model).resolve() != Path(config.model).resolve():
            progress.say(f"The checkpoint's model is {first.model}, so the config's {config.model} is not used.")
        base = inspect_model(first.model, revision, config.hardware.precision, default_device())
        adapters = [load_any_adapter(checkpoint, base) for checkpoint in checkpoints]
        base = with_added_tokens(base, checkpoints, progress)
        engine = await _open_engine(base, adapters, config, stack)
        yield Trial(data, base, Actor(Agent(config.agent, base.chat, engine, grader, toolbox), progress), adapters)


async def _open_engine(
    base: "BaseModelInfo", adapters: "Sequence[Adapter | None]", config: Config, stack: AsyncExitStack
) -> Engine:
    from ..rollouts.embedded.merged import MergedAdapter, MergedEngines
    from .hardware.plan import actual_placement

    if merged := [adapter for adapter in adapters if isinstance(adapter, MergedAdapter)]:
        # The base runs on the embedded engine too, so that no difference between engines can pass for a gain.
        return MergedEngines(base.source, merged, base.chat.decode)
    placement, _ = actual_placement(config.hardware.model_copy(update={"lag": 0}), ranks=0)
    ranks = [len(change.down) for adapter in adapters if adapter for change in adapter.changes().values()]
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    return await stack.enter_async_context(base.open_engine(config, placement, scratch, max(ranks, default=1)))
