"""The jobs that the command line offers. Each checks its cheap inputs first, and only then imports torch."""

import asyncio
import os
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..rollouts.policy import Policy
from ..verifiers.base import InputError, derive_seed
from ..verifiers.verifier import build_verifier
from .config import Config
from .data import Data, count_groups, load_data
from .lineage.checkpoints import Checkpoint, find_checkpoint
from .lineage.folder import RunFolder
from .lineage.opening import open_run, require_same_run
from .results import Accuracy, Check, SplitSize, Summary
from .tracking.progress import Progress

if TYPE_CHECKING:
    from .base_model import BaseModelInfo

Result = TypeVar("Result")


def evolve(config: Config, out: str | Path, *, progress: bool = True) -> Summary:
    """Train, gate and record in the run folder `out`, resuming the run that it holds."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("Training runs in one process. Launch with --num_processes 1.")
    return _run(_evolve(config, RunFolder(out), Progress(progress)))


def evaluate(
    checkpoint: str | Path, config: Config, *, split: str = "test", samples: int = 1, progress: bool = True
) -> Accuracy:
    """The checkpoint's model and adapter, acting as the config's agent on one split of the config's tasks."""
    if split not in ("train", "gate", "test") or samples < 1:
        raise InputError("The split must be train, gate or test, and samples at least 1.")
    return _run(_evaluate(find_checkpoint(str(checkpoint)), config, split, samples, Progress(progress)))


def check(config: Config) -> Check:
    """All that can be known before training, without loading weights."""
    return _run(_check(config))


def _run(job: Coroutine[Any, Any, Result]) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook's thread already has a loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, job).result()
    return asyncio.run(job)


async def _evolve(config: Config, folder: RunFolder, progress: Progress) -> Summary:
    started = time.monotonic()
    with closing(build_verifier(config.verifier)) as verifier:
        data = await load_data(config, verifier)
        data.require(*data.splits)
        start = _start_of(config)
        fingerprints = data.fingerprints()
        with folder.locked():
            revision = start.revision
            if folder.exists:
                require_same_run(folder, config, fingerprints)
                revision = folder.manifest().start.revision

            from .base_model import inspect_model
            from .run import Run

            base = inspect_model(config.model, revision, config.hardware.precision)
            progress.say(_report(config, data, base).describe())
            adapter = _start_adapter(start, config)
            version = adapter.version if adapter else None
            policy = Policy(
                model=config.model, revision=base.source.revision, adapter_version=version, agent=config.agent
            )
            open_run(folder, config, fingerprints, policy, adapter)
            return await Run(config, data, base, base.load_actor(config, verifier, progress), folder).finish(started)


async def _evaluate(checkpoint: Checkpoint, config: Config, split: str, samples: int, progress: Progress) -> Accuracy:
    with closing(build_verifier(config.verifier)) as verifier:
        data = await load_data(config, verifier)
        data.require(split)

        from .base_model import inspect_model
        from .evaluation import evaluate_policy

        adapter = checkpoint.load_adapter()
        base = inspect_model(checkpoint.model, checkpoint.revision, config.hardware.precision)
        actor = base.load_actor(config, verifier, progress)
        seed, label = derive_seed(config.seed, split), f"Scoring on the {split} split"
        return (await evaluate_policy(actor, data.splits[split], adapter, samples, seed, label)).accuracy()


async def _check(config: Config) -> Check:
    with closing(build_verifier(config.verifier)) as verifier:
        data = await load_data(config, verifier)
    data.require(*data.splits)
    start = _start_of(config)

    from .base_model import inspect_model

    _start_adapter(start, config)
    return _report(config, data, inspect_model(config.model, start.revision, config.hardware.precision))


def _start_of(config: Config) -> Checkpoint:
    if config.start is None:
        return Checkpoint(config.model, config.revision)
    start = find_checkpoint(config.start)
    if start.model != config.model:
        raise InputError(f"`start` must be a checkpoint of {config.model}, and {config.start} is not.")
    if config.revision and start.revision and config.revision != start.revision:
        raise InputError(f"{config.start} was trained on revision {start.revision}. Remove `revision` from the config.")
    return Checkpoint(start.model, start.revision or config.revision, start.folder, start.version)


def _start_adapter(start: Checkpoint, config: Config) -> Any:
    adapter = start.load_adapter()
    if adapter and (adapter.config.get("r"), adapter.config["lora_alpha"]) != (config.lora.rank, config.lora.alpha):
        raise InputError(
            f"To train on from {config.start}, set lora.rank={adapter.config.get('r')} "
            f"and lora.alpha={adapter.config['lora_alpha']}."
        )
    return adapter


def _report(config: Config, data: Data, base: "BaseModelInfo") -> Check:
    from .gate.statistics import smallest_gain

    lengths = {name: base.prompt_lengths(config.agent, tasks) for name, tasks in data.splits.items()}
    limit = base.context_length or float("inf")
    if min(lengths["train"]) >= limit:
        raise InputError(f"Every prompt fills the {limit} tokens of {config.model}'s context. Shorten the prompts.")
    return Check(
        model=config.model,
        revision=base.source.revision,
        device=str(base.source.device),
        precision=str(base.source.dtype).removeprefix("torch."),
        splits={name: SplitSize(tasks=len(tasks), groups=count_groups(tasks)) for name, tasks in data.splits.items()},
        unusable=data.unusable,
        longest_prompt=max(map(max, lengths.values())),
        too_long=sum(length >= limit for split in lengths.values() for length in split),
        stages=list(config.schedule),
        smallest_gain=smallest_gain(count_groups(data.splits["gate"]), config.alpha),
    )
