"""What `check` says about hardware: each GPU's job, whether it has the memory, and how to launch."""

import shlex
from pathlib import Path
from typing import Any

import torch

from ... import configs
from ...rollouts.model.loading import choose_dtype, default_pack_tokens
from ...rollouts.vllm.launch import OWN_MEMORY_SHARE, SHARED_MEMORY_SHARE
from ..config import Config
from ..findings import GpuPlan
from ..learner.environment import world_size
from ..tracking.progress import Progress
from .config import HardwareSettings
from .memory import estimate_needs
from .placement import Placement, place, visible_gpus

_LAUNCH_FILES = Path(configs.__file__).parent / "launch"


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def actual_placement(hardware: HardwareSettings, ranks: int) -> tuple[Placement, float | None]:
    """For `ranks` on this node; and the GB of its smallest GPU."""
    count = torch.cuda.device_count()
    memory = min((torch.cuda.get_device_properties(index).total_memory / 1e9 for index in range(count)), default=None)
    if count and choose_dtype(hardware.precision, torch.device("cuda")) == torch.float32:
        hardware = hardware.model_copy(update={"precision": "fp32"})
    return place(hardware, visible_gpus(count), ranks), memory


def planned_placement(hardware: HardwareSettings) -> tuple[Placement, float | None]:
    """On the visible GPUs or, where there are none, on those that the config describes."""
    if torch.cuda.device_count() or not hardware.gpu_memory:
        return actual_placement(hardware, hardware.ranks)
    gpus = [str(index) for index in range(_described_gpus(hardware))]
    return place(hardware, gpus, hardware.ranks), hardware.gpu_memory


def _described_gpus(hardware: HardwareSettings) -> int:
    return hardware.ranks + (0 if hardware.vllm.urls else hardware.sampler_gpus or 0)


def say_if_ranks_are_missing(hardware: HardwareSettings, progress: Progress) -> None:
    if world_size() < (planned := hardware.ranks * hardware.nodes):
        progress.say(
            f"The config plans {planned} ranks, and {world_size()} were launched, which will do all the training. "
            "`weightloop check` prints the launch command."
        )


def plan_gpus(
    config: Config, model_config: Any, placement: Placement, memory: float | None, episode_tokens: int
) -> list[GpuPlan]:
    if memory is None:
        return []
    hardware, vllm = config.hardware, placement.engine == "vllm"
    needs = estimate_needs(
        model_config,
        torch.float32 if hardware.precision == "fp32" else torch.bfloat16,
        config.lora.rank,
        max(episode_tokens, hardware.pack_tokens or default_pack_tokens(torch.device("cuda"))),
        max(episode_tokens, hardware.vllm.max_model_len or 0),
        shards=hardware.ranks * hardware.nodes if hardware.strategy == "zero3" else 1,
        parallel=hardware.vllm.tensor_parallel,
    )
    share = hardware.vllm.memory_share or (SHARED_MEMORY_SHARE if placement.shared else OWN_MEMORY_SHARE)
    plans = []
    for gpu in dict.fromkeys(placement.learner_gpus + placement.sampler_gpus):
        if gpu not in placement.sampler_gpus:
            job, needed = "learner", needs.learner_at_work
        elif not vllm:
            job, needed = "learner and embedded engine", needs.learner_at_work + needs.sampler
        elif placement.shared:
            job = "learner and vLLM, in turns"
            needed = max(needs.learner_at_work, needs.learner_at_rest / max(1 - share, 1e-3), needs.sampler / share)
        else:
            job, needed = "vLLM", needs.sampler / share
        plans.append(
            GpuPlan(gpu=gpu, job=job, needed_gb=round(needed, 1), memory_gb=round(memory, 1), fits=needed <= memory)
        )
    return plans


def launch_command(hardware: HardwareSettings, arguments: list[str]) -> str:
    """`arguments` are a command, its config and overrides."""
    launch_file = _LAUNCH_FILES / f"{hardware.strategy}.yaml"
    if hardware.nodes > 1:
        resources = [f"--nodes={hardware.nodes}", f"--gpus-per-node={_described_gpus(hardware)}"]
        script = [str(_LAUNCH_FILES / "slurm.sbatch"), str(launch_file), str(hardware.ranks)]
        return shlex.join(["sbatch", *resources, *script, *arguments])
    if hardware.ranks == 1:
        return shlex.join(["weightloop", *arguments])
    launcher = ["accelerate", "launch", "--config_file", str(launch_file), "--num_processes", str(hardware.ranks)]
    return shlex.join([*launcher, "-m", "weightloop.trainer", *arguments])
