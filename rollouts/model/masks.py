"""Renormalising over the tokens that a constraint allows."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from ..constraints.grammar import Mask


def mask_bias(masks: Sequence[Mask | None], width: int, device: torch.device) -> Tensor:
    """To add to logits: 0 where a token is allowed, and elsewhere minus infinity. None allows all."""
    size = math.ceil(width / 8)
    # A model may have more logits than its tokenizer has tokens.
    rows = (b"\xff" * size if mask is None else mask[:size].ljust(size, b"\0") for mask in masks)
    packed = torch.frombuffer(bytearray().join(rows), dtype=torch.uint8).to(device)
    return _bias_of_byte(device).index_select(0, packed.int()).view(len(masks), -1)[:, :width]


@cache
def _bias_of_byte(device: torch.device) -> Tensor:
    return torch.tensor([[0 if byte >> bit & 1 else -math.inf for bit in range(8)] for byte in range(256)]).to(device)
