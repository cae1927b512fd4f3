"""Estimates of the memory that a run needs, from the model's shape alone."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...rollouts.model.head import chunk_rows
from ...rollouts.model.linear import LINEAR_LAYERS, weight_of
from ...rollouts.model.shape import cache_bytes_per_token

_GB = 1e9
_CUDA_CONTEXT = 1.0 * _GB
# An fp32 weight, its gradient, Adam's two moments, and a gradient bucket.
_ADAPTER_BYTES = 20
# Fewer cached tokens than this leave too small a batch to be worth running.
_MIN_CACHE_TOKENS = 16384


@dataclass(frozen=True)
class Needs:
    """GB on one GPU."""

    learner_at_rest: float
    learner_at_work: float
    sampler: float


def estimate_needs(
    config: Any, dtype: torch.dtype, rank: int, pack_tokens: int, context: int, shards: int, parallel: int
) -> Needs:
    """`shards` ranks divide the learner's weights, and `parallel` GPUs the sampler's."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    text = config.get_text_config()
    weights = sum(parameter.numel() for parameter in model.parameters()) * dtype.itemsize
    widths = sum(sum(weight_of(layer).shape) for layer in model.base_model.modules() if type(layer) in LINEAR_LAYERS)
    at_rest = _CUDA_CONTEXT + (weights + widths * rank * _ADAPTER_BYTES) / shards
    # Checkpointing keeps each layer's input, and the activations and gradients of the one layer being redone.
    layers = text.num_hidden_layers
    activations = pack_tokens * dtype.itemsize * (layers * text.hidden_size + 3 * widths / layers)
    logits = 3 * 4 * chunk_rows(text.vocab_size, torch.device("cuda")) * text.vocab_size
    gathered_head = text.vocab_size * text.hidden_size * dtype.itemsize if shards > 1 else 0
    cache = max(context, _MIN_CACHE_TOKENS) * cache_bytes_per_token(config, dtype)
    sampler = _CUDA_CONTEXT + (weights + cache) / parallel
    return Needs(at_rest / _GB, (at_rest + activations + logits + gathered_head) / _GB, sampler / _GB)
