"""Sizes that follow from a model's config."""

from typing import Any

import torch


def cache_bytes_per_token(config: Any, dtype: torch.dtype) -> int:
    text = config.get_text_config()
    heads = getattr(text, "num_attention_heads", 1)
    channels = getattr(text, "head_dim", None) or text.hidden_size // heads
    key_heads = getattr(text, "num_key_value_heads", None) or heads
    return 2 * text.num_hidden_layers * key_heads * channels * dtype.itemsize
