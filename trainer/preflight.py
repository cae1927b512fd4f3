"""All that a job finds out before it loads weights. torch is imported only after the tasks have been read."""

from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from ..rollouts.tools.toolbox import Toolbox
from ..rollouts.vllm.config import find_interpreter
from ..verifiers.audit import Audit
from ..verifiers.base import InputError
from .config import Config
from .data import Data, count_groups
from .findings import Check, SplitSize
from .hardware.placement import Placement
from .lineage.checkpoints import Checkpoint, checkpoint_in, find_checkpoint
from .lineage.folder import RunFolder

if TYPE_CHECKING:
    from ..rollouts.model.adapter import Adapter
    from .base_model import BaseModelInfo


def start_of(config: Config) -> Checkpoint:
    if config.start is None:
        return Checkpoint(config.model, config.revision)
    start = find_checkpoint(config.start)
    if start == Checkpoint(config.start):
        raise InputError(f"`start` is {config.start}, which is neither a run folder nor an adapter's folder.")
    start.require_base(config.model)
    if config.revision and start.revision not in (None, config.revision):
        raise InputError(f"{config.start} was trained on revision {start.revision}. Remove `revision` from the config.")
    return replace(start, revision=start.revision or config.revision)


def resumed_start(config: Config, folder: RunFolder, continued: bool) -> Checkpoint:
    """The run has its own copy of its start, so the original may have gone; if it is there, it must be the same."""
    own = checkpoint_in(folder, None)
    own.require_base(config.model)
    named = find_checkpoint(config.start) if config.start else Checkpoint(config.model)
    if (own.folder and named == Checkpoint(config.start or "")) or (continued and not config.start):
        return own
    if _version(named) != own.version:
        cure = "Remove `start` to continue it" if continued else "Undo that to resume"
        raise InputError(f"{folder.path} started from other weights. {cure}, or name a new --out.")
    return replace(named, revision=own.revision)


def _version(checkpoint: Checkpoint) -> str | None:
    adapter = None if checkpoint.version else checkpoint.load_adapter()
    return adapter.version if adapter else checkpoint.version


def start_adapter(start: Checkpoint, config: Config) -> "Adapter | None":
    adapter = start.load_adapter()
    if adapter and (adapter.config.get("r"), adapter.config["lora_alpha"]) != (config.lora.rank, config.lora.alpha):
        raise InputError(
            f"To train on from {config.start or start.name}, set lora.rank={adapter.config.get('r')} "
            f"and lora.alpha={adapter.config['lora_alpha']}."
        )
    return adapter


async def report(
    config: Config,
    data: Data,
    toolbox: Toolbox,
    base: "BaseModelInfo",
    placement: Placement,
    gpu_memory: float | None,
    audits: list[Audit],
) -> Check:
    from ..rollouts.vllm.launch import supported_rank
    from .gate.outlook import outlook
    from .hardware.plan import plan_gpus

    vllm = config.hardware.vllm
    if placement.engine == "vllm" and not vllm.urls:
        supported_rank(config.lora.rank)
        # A login node that only plans for GPUs need not have vLLM.
        if vllm.python or base.source.device.type == "cuda" or not placement.learner_gpus:
            find_interpreter(vllm)
    limit = min(base.context_length or inf, vllm.max_model_len or inf)
    lengths = {name: base.longest_prompts(config.agent, toolbox, tasks, limit) for name, tasks in data.splits.items()}
    if min(lengths["train"]) >= limit:
        raise InputError(f"Every prompt fills the {limit} tokens of {config.model}'s context. Shorten the prompts.")
    longest = max(map(max, lengths.values()))
    provable = outlook(config.gate, count_groups(data.splits["gate"]), len(config.schedule))
    return Check(
        model=config.model,
        revision=base.source.revision,
        device="cuda" if placement.learner_gpus else base.source.device.type,
        precision=base.precision,
        splits={name: SplitSize(tasks=len(tasks), groups=count_groups(tasks)) for name, tasks in data.splits.items()},
        unusable=data.unusable,
        audits=audits,
        longest_prompt=longest,
        not_held_out=data.not_held_out,
        too_long=sum(length >= limit for split in lengths.values() for length in split),
        stages=list(config.schedule),
        smallest_gain=provable.smallest_gain,
        smallest_drop=provable.smallest_drop,
        max_groups=config.gate.max_groups,
        gate_samples=provable.samples,
        probes=await _describe_probes(config, data),
        engine=placement.engine,
        lag=placement.lag,
        gpus=plan_gpus(config, base.config, placement, gpu_memory, int(min(longest + config.agent.max_tokens, limit))),
    )


async def _describe_probes(config: Config, data: Data) -> list[str]:
    """Which also makes a bad probe file fail before weights load."""
    from .gate.probe_files import open_probe_files

    if not config.gate.probes:
        return []
    async with open_probe_files(config, data, config.alpha) as probes:
        return [probe.description for probe in probes]
