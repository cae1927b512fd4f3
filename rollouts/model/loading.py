"""Choosing a device and a precision, and loading a base model onto them."""

from dataclasses import dataclass
from typing import Any

import torch
from huggingface_hub.utils import enable_progress_bars
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, PretrainedConfig, PreTrainedModel
from transformers.utils import logging

from ...verifiers.base import InputError
from .attention import TREE_ATTENTION
from .norms import fuse_norms

# Families whose tokens meet only in attention that `attention.py` reproduces. The tests hold each equal to the
# stock model; every other family takes the plain path.
TREE_FAMILIES = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gemma", "gemma2", "gemma3_text", "gpt2", "olmo2", "smollm3"}
)
# These rotary embeddings change with the longest position in the batch, so packing would change the result.
_LENGTH_DEPENDENT_ROPE = ("dynamic", "longrope")


@dataclass(frozen=True)
class ModelSource:
    name: str
    revision: str | None
    device: torch.device
    dtype: torch.dtype

    def load(self) -> PreTrainedModel:
        """A frozen model with dropout off."""
        model = self.load_stock()
        if supports_tree(model.config):
            model.set_attn_implementation(TREE_ATTENTION)
            fuse_norms(model)
        return model.eval().requires_grad_(False)

    def load_stock(self) -> Any:
        """As transformers makes it."""
        show_download_bars_only()
        try:
            model: Any = AutoModelForCausalLM.from_pretrained(self.name, revision=self.revision, dtype=self.dtype)
        except SafetensorError as error:
            raise InputError(f"The weights of {self.name} are damaged. Fetch them again. ({error})") from error
        return model.to(self.device)


def show_download_bars_only() -> None:
    if logging.is_progress_bar_enabled():
        logging.disable_progress_bar()  # Which also turns off the Hub's.
        enable_progress_bars()


def supports_tree(config: PretrainedConfig) -> bool:
    rope = str(getattr(config, "rope_parameters", ""))
    return config.model_type in TREE_FAMILIES and not any(kind in rope for kind in _LENGTH_DEPENDENT_ROPE)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 where the hardware computes it natively."""
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        precision = "bf16" if native else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def default_pack_tokens(device: torch.device) -> int:
    """Tokens in one forward pass. A CPU is fastest while the activations fit its cache."""
    return 1024 if device.type == "cpu" else 8192
