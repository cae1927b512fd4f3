"""What is needed to act: a base model, an optional adapter, and the agent around them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ..verifiers.base import InputError, Settings
from .config import AgentConfig

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
EXPORT_RECORD = "weightloop.json"
"""Holds the hash of the model beside it, and so is no part of that hash."""
_MODEL_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".model")
_BLOCK, _BLOCKS = 1 << 16, 256


class Policy(Settings):
    model: str
    """A Hub name or a folder."""
    revision: str | None = None
    model_hash: str | None = None
    """Of a folder's files, which have no revision."""
    adapter_version: str | None = None
    """The hash of the adapter's weights; None for the base model."""
    agent: AgentConfig


def model_hash(model: str) -> str | None:
    """None for a Hub name. Large files are sampled, since any training changes weights all through them."""
    if not Path(model).is_dir():
        return None
    content = hashlib.sha256()
    files = (path for path in Path(model).iterdir() if path.suffix in _MODEL_SUFFIXES and path.name != EXPORT_RECORD)
    for path in sorted(filter(Path.is_file, files)):
        size = path.stat().st_size
        content.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for start in range(0, size, max(_BLOCK, size // _BLOCKS)):
                file.seek(start)
                content.update(file.read(_BLOCK))
    return content.hexdigest()[:16]


def read_adapter_config(folder: Path) -> dict[str, Any]:
    path = folder / ADAPTER_CONFIG
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not isinstance(config, dict) or config.get("peft_type") != "LORA":
        raise InputError(f"{path} does not describe a LoRA adapter, the only kind that can be trained on or served.")
    return config
