"""The settings that say where a run runs. They may change between a stop and a resume."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ...rollouts.vllm.config import VllmSettings
from ...verifiers.base import Settings


class HardwareSettings(Settings):
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    engine: Literal["auto", "embedded", "vllm"] = "auto"
    """`auto` is vLLM where it and a GPU are present, or where `vllm` names one."""
    vllm: VllmSettings = VllmSettings()
    sampler_gpus: NonNegativeInt | None = None
    """For vLLM alone, on the first node. By default all that no rank uses; with 0 it shares the ranks' GPUs."""
    lag: NonNegativeInt | None = None
    """How many steps old a GRPO sample may be. By default 1 where vLLM has its own GPUs, and otherwise 0."""
    pack_tokens: PositiveInt | None = None
    """Tokens in one of the learner's micro-batches."""
    max_sampler_gap: PositiveFloat | None = None
    """For a model that rounds worse than those that the default was measured on."""
    save_seconds: NonNegativeFloat = 60
    """Between saves of the state that a killed run resumes from."""

    # What `check` plans for and writes into the launch command. A launcher's own count of ranks wins.
    ranks: PositiveInt = 1
    """On each node."""
    nodes: PositiveInt = 1
    strategy: Literal["ddp", "zero2", "zero3"] = "ddp"
    gpu_memory: PositiveFloat | None = None
    """GB on each GPU, to plan where none is visible, as on a cluster's login node."""

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.engine == "embedded" and (self.vllm != VllmSettings() or self.sampler_gpus):
            raise ValueError("the embedded engine takes neither `vllm` settings nor `sampler_gpus`")
        return self
