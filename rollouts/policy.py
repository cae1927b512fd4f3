"""What is needed to act: a base model, an optional adapter, and the agent around them."""

import json
from pathlib import Path
from typing import Any

from ..verifiers.base import InputError, Settings
from .config import AgentConfig

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"


class Policy(Settings):
    model: str
    """A Hub name or a folder."""
    revision: str | None = None
    adapter_version: str | None = None
    """The hash of the adapter's weights; None for the base model."""
    agent: AgentConfig


def read_adapter_config(folder: Path) -> dict[str, Any]:
    path = folder / ADAPTER_CONFIG
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not isinstance(config, dict) or config.get("peft_type") != "LORA":
        raise InputError(f"{path} does not describe a LoRA adapter, the only kind that is supported.")
    return config
