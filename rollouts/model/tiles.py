"""Tree attention in plain torch, for any device and precision.

Queries are cut into tiles of neighbours. A tile gathers just the keys that one of its queries can see, so a shared
prefix is read once for the tile and unrelated branches cost nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from .runs import Indices, Run, cut_runs

_DECODE_TILE = 8
_MIN_TILE, _MAX_TILE = 32, 512
_FEW_KEYS, _FEW_ROWS = 768, 64
_MAX_UNSHARED = 0.55
# Tiles are batched with padding while the shortest has this share of the longest one's keys.
_MIN_FILL = 0.7


@dataclass(frozen=True)
class _Tile:
    first_query: int
    runs: list[Run]
    keys: Indices


class _TileBatch:
    """Tiles padded to one shape."""

    def __init__(self, tiles: Sequence[_Tile], device: torch.device) -> None:
        self.height = max(sum(run.count for run in tile.runs) for tile in tiles)
        # Kernels are compiled for each shape, and GPUs want aligned masks.
        self.width = -(-max(len(tile.keys) for tile in tiles) // 16) * 16
        self.count = len(tiles)
        queries = np.full((self.count, self.height), -1)
        keys = np.empty((self.count, self.width), np.int64)
        # How far back each key lies from each query; negative where it is not an ancestor.
        self._distance = np.full((self.count, self.height, self.width), -1, np.int32)
        for index, tile in enumerate(tiles):
            keys[index] = tile.keys[0]
            keys[index, : len(tile.keys)] = tile.keys
            row = 0
            for run in tile.runs:
                columns = np.searchsorted(tile.keys, run.path)
                distance = run.positions[:, None] - np.arange(len(run.path))
                self._distance[index, row : row + run.count][:, columns] = distance
                row += run.count
            queries[index, :row] = np.arange(tile.first_query, tile.first_query + row)
            self._distance[index, row:, 0] = 0  # A padding row that saw nothing would be NaN.
        self.query_of_row = queries.ravel()
        self.queries = torch.from_numpy(self.query_of_row.clip(min=0)).to(device)
        self._keys = torch.from_numpy(keys.ravel()).to(device)
        self._masks: dict[tuple[int | None, int], Tensor] = {}
        self._rows: dict[tuple[int, int], Tensor] = {}

    def gather(self, entries: Tensor) -> Tensor:
        """The tiles' keys and values, head by head: in one copy, and in the order that the products read."""
        heads, nodes, channels = entries.shape
        if (heads, nodes) not in self._rows:
            starts = torch.arange(heads, device=entries.device)[:, None] * nodes
            self._rows[heads, nodes] = (starts + self._keys).ravel()
        return entries.view(-1, channels).index_select(0, self._rows[heads, nodes])

    def mask(self, window: int | None, repeats: int, like: Tensor) -> Tensor:
        if (window, repeats) not in self._masks:
            hidden = self._distance < 0
            if window is not None:
                hidden |= self._distance >= window
            mask = like.new_zeros(hidden.shape).masked_fill_(torch.from_numpy(hidden).to(like.device), -torch.inf)
            self._masks[window, repeats] = mask.repeat_interleave(repeats, dim=1).unsqueeze(0)
        return self._masks[window, repeats]


class Tiles:
    def __init__(self, runs: Sequence[Run], device: torch.device) -> None:
        self._batches = [_TileBatch(tiles, device) for tiles in _alike(_tiles(runs))]
        query_of_row = np.concatenate([batch.query_of_row for batch in self._batches])
        self._row_of_query = torch.from_numpy(np.argsort(query_of_row)[-sum(run.count for run in runs) :]).to(device)

    def attend(
        self, queries: Tensor, entries: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        _, heads, channels = queries.shape
        key_heads = len(entries) // 2
        repeats = heads // key_heads
        outputs = []
        for batch in self._batches:
            # Heads that share a key head become extra rows, so that keys are never repeated.
            rows = queries.index_select(0, batch.queries).view(batch.count, batch.height, key_heads, repeats, channels)
            rows = rows.permute(2, 0, 1, 3, 4).reshape(key_heads, batch.count, -1, channels)
            keys, values = batch.gather(entries).view(2, key_heads, batch.count, batch.width, channels).unbind()
            output = _attend(rows, keys, values, batch.mask(window, repeats, rows), scale, softcap)
            outputs.append(output.unflatten(2, (-1, repeats)).permute(1, 2, 0, 3, 4).reshape(-1, heads, channels))
        joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return joined.index_select(0, self._row_of_query)


def _tiles(runs: Sequence[Run]) -> list[_Tile]:
    def of_height(size: int) -> list[_Tile]:
        lots = enumerate(cut_runs(runs, size))
        return [_Tile(index * size, lot, np.unique(np.concatenate([run.path for run in lot]))) for index, lot in lots]

    if any(run.count > 1 for run in runs):
        # Long contexts get tall tiles, or gathering their keys would outweigh the products.
        return of_height(int(np.clip(max(len(run.path) for run in runs) // 128 * 32, _MIN_TILE, _MAX_TILE)))
    tiles = of_height(_DECODE_TILE)
    # Neighbours that share little would only compute each other's masked scores.
    worthwhile = sum(len(tile.keys) for tile in tiles) < _MAX_UNSHARED * sum(len(run.path) for run in runs)
    return tiles if worthwhile else of_height(1)


def _alike(tiles: list[_Tile]) -> list[list[_Tile]]:
    batches: list[list[_Tile]] = []
    for tile in sorted(tiles, key=lambda tile: -len(tile.keys)):
        if batches and len(tile.keys) + 64 >= _MIN_FILL * len(batches[-1][0].keys):
            batches[-1].append(tile)
        else:
            batches.append([tile])
    return batches


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float | None) -> Tensor:
    if softcap is not None:
        scores = torch.tanh(query @ key.mT * (scale / softcap)) * softcap + mask
    elif query.is_cpu and query.dtype == torch.bfloat16 and (key.shape[2] <= _FEW_KEYS or query.shape[2] <= _FEW_ROWS):
        # The CPU's fused kernel does not use its bf16 units, and its thrift matters only for large tiles.
        scores = torch.add(mask, query @ key.mT, alpha=scale)
    else:
        return nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    return scores.softmax(-1) @ value
