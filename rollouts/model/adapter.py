"""A LoRA adapter as a value, read from and written to PEFT's folder format."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ...verifiers.base import InputError
from ...verifiers.storage import write_atomically
from ..policy import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_adapter_config

_PREFIX = "base_model.model."
_DOWN, _UP = ".lora_A.weight", ".lora_B.weight"
# Options under which an adapter is more than `weight + scale * B @ A`, or its base is not the published one.
_UNSUPPORTED_OPTIONS = (
    *("use_dora", "alpha_pattern", "layer_replication", "alora_invocation_tokens", "use_qalora"),
    *("target_parameters", "use_bdlora", "arrow_config", "kasa_config"),
)
# These starts are taken out of the base's weights, so the saved tensors are a change to another base.
_BASE_CHANGING_STARTS = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")


@dataclass(frozen=True)
class LowRank:
    """The change to one layer's weight: `scale * up @ down`."""

    down: Tensor
    up: Tensor
    scale: float


@dataclass(frozen=True, eq=False)
class Adapter:
    config: Mapping[str, Any]
    """The contents of PEFT's adapter_config.json."""
    tensors: Mapping[str, Tensor]
    """Under PEFT's saved names, on the CPU. Never changed."""

    @cached_property
    def version(self) -> str:
        """A hash of the weights, so that a name can never stand for stale ones."""
        content = hashlib.sha256(repr((self.config["lora_alpha"], bool(self.config.get("use_rslora")))).encode())
        for name in sorted(self.tensors):
            content.update(name.encode())
            content.update(self.tensors[name].float().contiguous().numpy().data)
        return content.hexdigest()[:16]

    def changes(self) -> dict[str, LowRank]:
        """By the name of the layer in the base model."""
        layers = [name.removesuffix(_DOWN) for name in self.tensors if name.endswith(_DOWN)]
        unpaired = set(self.tensors) ^ {layer + part for layer in layers for part in (_DOWN, _UP)}
        options = [option for option in _UNSUPPORTED_OPTIONS if self.config.get(option)]
        if (start := str(self.config.get("init_lora_weights")).lower()).startswith(_BASE_CHANGING_STARTS):
            options.append(f"init_lora_weights: {start}")
        if unpaired or options or not layers:
            found = next(iter(options + sorted(unpaired)), "no weights")
            raise InputError(
                "Only plain LoRA on linear layers can be trained on, served or exported, and this adapter has "
                f"{found}. Merge it into its base with peft, and name that model instead."
            )
        changes = {}
        for layer in layers:
            down, up = self.tensors[layer + _DOWN], self.tensors[layer + _UP]
            divisor = math.sqrt(len(down)) if self.config.get("use_rslora") else len(down)
            changes[layer.removeprefix(_PREFIX)] = LowRank(down, up, self.config["lora_alpha"] / divisor)
        return changes

    def scaled(self, factor: float) -> "Adapter":
        """The adapter whose change to the base is `factor` times this one's."""
        return Adapter(self.config, {name: t * factor if name.endswith(_UP) else t for name, t in self.tensors.items()})

    def save(self, folder: Path) -> None:
        write_atomically(folder / ADAPTER_WEIGHTS, safetensors.torch.save(dict(self.tensors), {"format": "pt"}))
        write_atomically(folder / ADAPTER_CONFIG, json.dumps(self.config, indent=2, sort_keys=True).encode())

    @classmethod
    def load(cls, folder: Path) -> "Adapter":
        config = read_adapter_config(folder)
        try:
            adapter = cls(config, safetensors.torch.load((folder / ADAPTER_WEIGHTS).read_bytes()))
        except (OSError, SafetensorError) as error:
            raise InputError(f"{folder / ADAPTER_WEIGHTS} cannot be read: {error}") from error
        adapter.changes()
        return adapter
