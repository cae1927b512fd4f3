"""Attention over a tree of tokens, where each token sees its ancestors only.

Sampling and training use the same code: they differ only in whether keys come from a cache or from the same pass.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from .flash import FlashPaths, flash_supports
from .runs import Run
from .tiles import Tiles

TREE_ATTENTION = "weightloop_tree"


@dataclass
class KeyValueStore:
    """Keys and values by layer, as [key heads then value heads, slot, channel]."""

    capacity: int
    layers: dict[int, Tensor] = field(default_factory=dict)

    def write(self, layer: int, slots: Tensor, entries: Tensor) -> Tensor:
        if layer not in self.layers:
            self.layers[layer] = entries.new_empty((len(entries), self.capacity, entries.shape[2]))
        return self.layers[layer].index_copy_(1, slots, entries)


class Plan(ABC):
    """What every layer of one forward pass needs to know about its tokens.

    With a store, nodes are slots in it. Without one, nodes are the tokens' own places in the pass.
    """

    def __init__(self, nodes: Tensor, positions: Tensor, store: KeyValueStore | None) -> None:
        self.nodes = nodes
        self.positions = positions
        self.store = store

    @abstractmethod
    def attend(
        self, queries: Tensor, entries: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        """Queries and the result are [token, head, channel], and entries as in a store."""

    def hidden_states(self, model: Any, tokens: Sequence[int] | Tensor) -> Tensor:
        """The last layer's output for each token, from the stock model."""
        input_ids = torch.as_tensor(tokens, device=self.nodes.device)[None]
        output = model.base_model(input_ids=input_ids, position_ids=self.positions[None], use_cache=False, tree=self)
        return output.last_hidden_state[0]


class TreePlan(Plan):
    def __init__(self, runs: Sequence[Run], device: torch.device, store: KeyValueStore | None = None) -> None:
        nodes = torch.from_numpy(np.concatenate([run.nodes for run in runs])).to(device)
        positions = torch.from_numpy(np.concatenate([run.positions for run in runs])).to(device)
        super().__init__(nodes, positions, store)
        self._runs = runs
        self._kernel: Any = None

    def attend(
        self, queries: Tensor, entries: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        if self._kernel is None:
            self._kernel = (FlashPaths if flash_supports(queries, softcap) else Tiles)(self._runs, queries.device)
        return self._kernel.attend(queries, entries, scale, window, softcap)


def tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree: Plan,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    entries = torch.cat((key[0], value[0]))
    if tree.store is not None:
        entries = tree.store.write(module.layer_idx, tree.nodes, entries)
    return tree.attend(query[0].transpose(0, 1), entries, scaling, sliding_window, softcap)[None], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)
