"""All that a job finds out before it loads weights. torch is imported only after the tasks have been read."""

from math import inf, isfinite
from typing import TYPE_CHECKING

from ..rollouts.vllm.config import find_interpreter
from ..verifiers.base import InputError
from .config import Config
from .data import Data, count_groups
from .hardware.placement import Placement
from .lineage.checkpoints import Checkpoint, find_checkpoint
from .results import Check, SplitSize

if TYPE_CHECKING:
    from ..rollouts.model.adapter import Adapter
    from .base_model import BaseModelInfo


def start_of(config: Config) -> Checkpoint:
    if config.start is None:
        return Checkpoint(config.model, config.revision)
    start = find_checkpoint(config.start)
    if start.model != config.model:
        raise InputError(f"`start` must be a checkpoint of {config.model}, and {config.start} is not.")
    if config.revision and start.revision and config.revision != start.revision:
        raise InputError(f"{config.start} was trained on revision {start.revision}. Remove `revision` from the config.")
    return Checkpoint(start.model, start.revision or config.revision, start.folder, start.version)


def start_adapter(start: Checkpoint, config: Config) -> "Adapter | None":
    adapter = start.load_adapter()
    if adapter and (adapter.config.get("r"), adapter.config["lora_alpha"]) != (config.lora.rank, config.lora.alpha):
        raise InputError(
            f"To train on from {config.start}, set lora.rank={adapter.config.get('r')} "
            f"and lora.alpha={adapter.config['lora_alpha']}."
        )
    return adapter


def report(config: Config, data: Data, base: "BaseModelInfo", placement: Placement, gpu_memory: float | None) -> Check:
    from .gate.statistics import smallest_gain
    from .hardware.plan import plan_gpus

    vllm = config.hardware.vllm
    if placement.engine == "vllm" and vllm.python:
        find_interpreter(vllm)
    lengths = {name: base.prompt_lengths(config.agent, tasks) for name, tasks in data.splits.items()}
    limit = min(base.context_length or inf, vllm.max_model_len or inf)
    if min(lengths["train"]) >= limit:
        raise InputError(f"Every prompt fills the {limit} tokens of {config.model}'s context. Shorten the prompts.")
    provable = smallest_gain(count_groups(data.splits["gate"]), config.alpha)
    return Check(
        model=config.model,
        revision=base.source.revision,
        device="cuda" if placement.learner_gpus else base.source.device.type,
        precision=str(base.source.dtype).removeprefix("torch."),
        splits={name: SplitSize(tasks=len(tasks), groups=count_groups(tasks)) for name, tasks in data.splits.items()},
        unusable=data.unusable,
        longest_prompt=max(map(max, lengths.values())),
        too_long=sum(length >= limit for split in lengths.values() for length in split),
        stages=list(config.schedule),
        smallest_gain=provable if isfinite(provable) else None,
        engine=placement.engine,
        lag=placement.lag,
        gpus=plan_gpus(config, base.config, placement, gpu_memory),
    )
