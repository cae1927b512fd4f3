"""A run's settings. Importing this loads no heavy library."""

import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from ..rollouts.config import AgentConfig
from ..verifiers.base import Settings
from ..verifiers.config import Reward, VerifierConfig
from ..verifiers.paths import NameOrPath
from ..verifiers.sandbox.config import SandboxConfig
from ..verifiers.tasks_config import TasksConfig
from .gate.config import GateConfig
from .hardware.config import HardwareSettings
from .tracking.config import WandbSettings

StageName = Literal["star", "grpo"]
Temperature = Annotated[float, Field(ge=0.01, le=2)]  # What every engine can sample at.


class LoraSettings(Settings):
    rank: PositiveInt = 16
    alpha: PositiveInt = 32


class StarSettings(Settings):
    passes: PositiveInt = 2
    """Each pass samples, then fine-tunes."""
    tasks: PositiveInt = 256
    """Tried in each pass."""
    samples: PositiveInt = 2
    temperature: Temperature = 0.7
    hint: str | None = Field(default="Hint: the correct answer is {reference}")
    """Added to the question where every attempt failed; None turns rationalization off."""
    traces_per_task: PositiveInt = 1
    epochs: PositiveInt = 1
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 3e-4

    @field_validator("hint")
    @classmethod
    def _check_hint(cls, hint: str | None) -> str | None:
        names = set(re.findall(r"(?<![a-z])\{(\w+)\}", hint or ""))
        if hint is not None and not (names and names <= {"reference", "solution"}):
            raise ValueError("use {reference} or {solution} and no other name, or null for no hints")
        return hint


class GrpoSettings(Settings):
    steps: PositiveInt = 50
    tasks: PositiveInt = 8
    """Groups wanted in each step."""
    samples: int = Field(default=8, ge=2)
    temperature: Temperature = 1.0
    learning_rate: PositiveFloat = 1e-4
    updates: PositiveInt = 1
    """On each step's samples; the clip bounds those after the first."""
    step_reward: NonNegativeFloat = 0.1
    kl_weight: NonNegativeFloat = 0.0
    token_target: PositiveFloat | None = None
    """For the mean of an episode's sampled tokens. The hard cap is `agent.max_tokens`."""
    total_token_target: PositiveFloat | None = None
    """For the mean of all its tokens, prompt and results included. The hard cap is `agent.max_total_tokens`."""
    tool_call_target: PositiveFloat | None = None
    """For the mean of its tool calls. The hard cap is `agent.max_tool_calls`."""


class Config(Settings):
    model: NameOrPath = Field(min_length=1)
    revision: str | None = None
    start: NameOrPath | None = None
    """A checkpoint of the same model to train on from."""
    seed: int = 0
    tasks: TasksConfig
    verifier: VerifierConfig | None = None
    """For tasks whose source names none. Without it, outcome rewards grade alone, or else the task's layout decides."""
    rewards: list[Reward] = Field(default_factory=list)
    audit: bool = True
    """Whether the grading is tried on right and wrong answers before it is trusted."""
    agent: AgentConfig = AgentConfig()
    sandbox: SandboxConfig = SandboxConfig()
    stages: list[StageName] = Field(default=["star", "grpo"], min_length=1)
    rounds: PositiveInt = 1
    lora: LoraSettings = LoraSettings()
    star: StarSettings = StarSettings()
    grpo: GrpoSettings = GrpoSettings()
    rehearsal: NonNegativeInt = 2
    """The base model's own answers to general prompts in each update, and twice as many to earlier runs' tasks."""
    gate: GateConfig = GateConfig()
    hardware: HardwareSettings = HardwareSettings()
    wandb: WandbSettings = WandbSettings()

    @property
    def schedule(self) -> list[StageName]:
        return self.stages * self.rounds

    @property
    def alpha(self) -> float:
        return self.gate.alpha(len(self.schedule))
