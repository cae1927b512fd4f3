"""Dividing a node's GPUs between the learner's ranks and generation."""

import os
from dataclasses import dataclass
from typing import Literal

from ...rollouts.vllm.config import vllm_available
from ...verifiers.base import InputError
from .config import HardwareSettings


@dataclass(frozen=True)
class Placement:
    engine: Literal["embedded", "vllm"]
    learner_gpus: list[str]
    """Entries of CUDA_VISIBLE_DEVICES, like `sampler_gpus`; empty on a CPU."""
    sampler_gpus: list[str]
    lag: int

    @property
    def shared(self) -> bool:
        return bool(set(self.learner_gpus) & set(self.sampler_gpus))


def visible_gpus(count: int) -> list[str]:
    """The names that a child process must use for the `count` GPUs that this one sees."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else [str(n) for n in range(count)]


def place(hardware: HardwareSettings, gpus: list[str], ranks: int) -> Placement:
    """Ranks take the first GPUs, as every launcher has them do. With no ranks, nothing is trained."""
    vllm = hardware.vllm
    if gpus and ranks > len(gpus):
        raise InputError(f"{ranks} ranks need {ranks} GPUs, and {len(gpus)} are visible. Launch fewer ranks.")
    learner, spare = gpus[:ranks], gpus[ranks:]
    wanted = bool(vllm.urls or vllm.python or (gpus and (hardware.sampler_gpus or vllm_available(vllm))))
    if gpus and not vllm.urls and hardware.precision == "fp32" and hardware.engine != "embedded":
        if hardware.engine == "vllm" or vllm.python or hardware.sampler_gpus:
            raise InputError("vLLM takes no fp32 adapters on a GPU. Use a GPU with bf16, or hardware.engine=embedded.")
        wanted = False
    if hardware.engine == "embedded" or (hardware.engine == "auto" and not wanted):
        if hardware.lag:
            raise InputError("hardware.lag needs vLLM on GPUs of its own: the embedded engine shares the learner's.")
        return Placement("embedded", learner, gpus[:1], 0)
    if vllm.urls or not gpus:
        return Placement("vllm", learner, [], int(bool(vllm.urls)) if hardware.lag is None else hardware.lag)
    count = hardware.sampler_gpus
    if count is None or not ranks:
        count = len(spare) - len(spare) % vllm.tensor_parallel
    if count > len(spare):
        raise InputError(
            f"{ranks} ranks and {count} GPUs for vLLM need {ranks + count} GPUs, and {len(gpus)} are visible. "
            "Lower hardware.sampler_gpus (0 shares the ranks' GPUs), or launch fewer ranks."
        )
    samplers = spare[:count] or learner
    if not samplers or len(samplers) % vllm.tensor_parallel:
        raise InputError(f"hardware.vllm.tensor_parallel must divide the {len(samplers or gpus)} GPUs that vLLM gets.")
    if not count and hardware.lag:
        raise InputError("hardware.lag needs vLLM on GPUs of its own, and here it shares the learner's.")
    return Placement("vllm", learner, samplers, int(count > 0) if hardware.lag is None else hardware.lag)
