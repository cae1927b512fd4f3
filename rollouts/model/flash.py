"""Tree attention on a GPU, through the variable-length FlashAttention kernels that ship in torch.

Each run is one sequence: its own queries, and a copy of the keys on its path. The kernel aligns its causal mask with
the ends of both, so no masked block is computed.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .runs import Indices, Run


def flash_supports(queries: Tensor, softcap: float | None) -> bool:
    channels = queries.shape[-1]
    if not (queries.is_cuda and queries.dtype == torch.bfloat16 and softcap is None):
        return False
    # Wider heads have no backward pass on some consumer cards.
    return channels % 8 == 0 and channels <= 192 and torch.cuda.get_device_capability(queries.device)[0] >= 8


class FlashPaths:
    def __init__(self, runs: Sequence[Run], device: torch.device) -> None:
        self._nodes = np.concatenate([run.path for run in runs])
        self._on_device = torch.from_numpy(self._nodes).to(device)
        lengths = [run.count for run in runs], [len(run.path) for run in runs]
        starts = (torch.from_numpy(_starts(each)).to(device, torch.int32) for each in lengths)
        # Then no dropout, and causal.
        self.layout = (*starts, *map(max, lengths), 0.0, True)

    def attend(self, queries: Tensor, entries: Tensor, scale: float, window: int | None, softcap: None) -> Tensor:
        options = {"scale": scale} | ({"window_size_left": window - 1, "window_size_right": 0} if window else {})
        return _Attention.apply(queries, entries, self, options)  # pyright: ignore[reportReturnType]

    def gather(self, entries: Tensor) -> tuple[Tensor, ...]:
        """Keys and values, each as [copy, head, channel]."""
        # Eight bytes at a time is several times faster than two.
        copies = entries.view(torch.int64).transpose(0, 1).index_select(0, self._on_device)
        return copies.view(entries.dtype).chunk(2, dim=1)

    def total(self, gradients: Tensor) -> Tensor:
        """From each copy's gradient to each node's, as [head, node, channel]. Summed in fp32, in a fixed order."""
        copies, starts = self._copies_by_node
        totals = nn.functional.embedding_bag(copies, gradients.flatten(1), starts, mode="sum", include_last_offset=True)
        return totals.unflatten(1, gradients.shape[1:]).transpose(0, 1)

    @cached_property
    def _copies_by_node(self) -> list[Tensor]:
        order, starts = np.argsort(self._nodes, kind="stable"), _starts(np.bincount(self._nodes))
        return [torch.from_numpy(part).to(self._on_device.device) for part in (order, starts)]


def _starts(lengths: Sequence[int] | Indices) -> Indices:
    return np.concatenate(([0], np.cumsum(lengths)))


class _Attention(torch.autograd.Function):
    """Gathers again in the backward pass: kept, the copies would grow with a group's size times its prompt."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, entries: Tensor, paths: FlashPaths, options: dict[str, Any]) -> Tensor:
        forward = torch.ops.aten._flash_attention_forward
        output, normalisers, *generator, _ = forward(queries, *paths.gather(entries), *paths.layout, False, **options)
        ctx.save_for_backward(queries, entries, output, normalisers, *generator)
        ctx.paths, ctx.options = paths, options
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        queries, entries, output, normalisers, *generator = ctx.saved_tensors
        paths = ctx.paths
        keys, values = paths.gather(entries)
        of_queries, *of_copies = torch.ops.aten._flash_attention_backward(
            gradients[0].contiguous(),
            queries,
            keys,
            values,
            output,
            normalisers,
            *paths.layout,
            *generator,
            **ctx.options,
        )
        return of_queries, torch.cat([paths.total(part) for part in of_copies]), None, None
