"""Decoding on a GPU. Launching a step's kernels from Python takes ten times as long as running them, so the step is
recorded once as a CUDA graph, and replayed."""

import gc
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ..model.attention import KeyValueStore, Plan
from .sampling import MAX_ROWS, Row
from .weights import AdaptedWeights

_SMALLEST_BATCH = 16
_KEPT_GRAPHS = 16
_Step = Callable[[], Tensor]


def can_decode_by_graph(device: torch.device) -> bool:
    """Triton comes with torch's CUDA builds, needs Ampere or later, and builds its launcher with a C compiler."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    return bool(find_spec("triton") and any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))))


class _LanePlan(Plan):
    """Each running row has a lane: a line of `paths` that lists its slots."""

    def __init__(self, slots: Tensor, positions: Tensor, lanes: Tensor, paths: Tensor, store: KeyValueStore) -> None:
        super().__init__(slots, positions, store)
        self._lanes = lanes
        self._paths = paths

    def attend(
        self, queries: Tensor, entries: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        from .slot_attention import slot_attention

        return slot_attention(queries, entries, self._paths, self._lanes, self.positions, scale, window, softcap)


class GraphDecoder:
    def __init__(self, model: Any, weights: AdaptedWeights, store: KeyValueStore) -> None:
        """The store's last slot is left to the rows that pad a batch, and so is the last lane."""
        self._model = model
        self._weights = weights
        self._store = store
        self._padding = (0, store.capacity - 1, 0, MAX_ROWS)
        context = min(store.capacity, model.config.max_position_embeddings)
        self._paths = torch.zeros((MAX_ROWS + 1, context), dtype=torch.int32, device=model.device)
        self._inputs = torch.zeros((MAX_ROWS, len(self._padding)), dtype=torch.int64, device=model.device)
        self._steps: dict[tuple[int, int], _Step] = {}
        # Which experts run depends on the tokens, and a graph cannot.
        self._recordable = model.device.type == "cuda" and "moe" not in model.config.model_type
        self._pool = torch.cuda.graph_pool_handle() if self._recordable else None
        self.forget()

    def forget(self) -> None:
        self._lanes: dict[Row, int] = {}
        self._free = list(range(MAX_ROWS))
        self._listed = [0] * MAX_ROWS
        """How many of its row's slots each lane holds."""

    def release(self, row: Row) -> None:
        if (lane := self._lanes.pop(row, None)) is not None:
            self._listed[lane] = 0
            self._free.append(lane)

    def hidden_states(self, rows: Sequence[Row]) -> Tensor:
        """Of each row's last token, whose slot is the only one still to fill. Valid until the next call."""
        size = max(_SMALLEST_BATCH, 1 << (len(rows) - 1).bit_length())
        inputs = [(row.tokens[-1], row.slots[-1], len(row.slots) - 1, self._lane_of(row)) for row in rows]
        self._inputs[:size] = torch.tensor(inputs + [self._padding] * (size - len(rows)))
        key = (self._weights.addresses, size)
        step = self._steps[key] = self._steps.pop(key, None) or self._record(partial(self._step, size))
        if len(self._steps) > _KEPT_GRAPHS:
            del self._steps[next(iter(self._steps))]
        return step()[: len(rows)]

    def _lane_of(self, row: Row) -> int:
        if row not in self._lanes:
            self._lanes[row] = self._free.pop()
        lane, last = self._lanes[row], len(row.slots) - 1
        if (listed := self._listed[lane]) < last:  # Its prompt, or tokens that an equal row computed for it.
            self._paths[lane, listed:last] = torch.tensor(row.slots[listed:last], dtype=torch.int32)
        self._listed[lane] = last + 1
        return lane

    def _step(self, size: int) -> Tensor:
        tokens, slots, positions, lanes = self._inputs[:size].T.contiguous()
        self._paths[lanes, positions] = slots.int()
        return _LanePlan(slots, positions, lanes, self._paths, self._store).hidden_states(self._model, tokens)

    def _record(self, step: _Step) -> _Step:
        if not self._recordable:
            return step
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._model.device):
            step()  # Compiling and first allocations cannot be recorded. A step is harmless to repeat.
            gc.collect()  # Freeing an old graph in the middle of a recording would spoil it.
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                hidden = step()

        def replay() -> Tensor:
            graph.replay()
            return hidden

        return replay
