"""A tree of tokens, described by the stretches of it that a forward pass computes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Run:
    """Consecutive tokens to compute: the last `count` nodes of a path from the root."""

    path: Indices
    count: int

    @property
    def nodes(self) -> Indices:
        return self.path[len(self.path) - self.count :]

    @property
    def positions(self) -> Indices:
        return np.arange(len(self.path) - self.count, len(self.path))


def cut_runs(runs: Sequence[Run], size: int) -> Iterator[list[Run]]:
    """The same tokens in the same order, in lots of `size`."""
    lot: list[Run] = []
    room = size
    for run in runs:
        left = run.count
        while left:
            taken = min(left, room)
            left -= taken
            room -= taken
            lot.append(Run(run.path[: len(run.path) - left], taken))
            if not room:
                yield lot
                lot, room = [], size
    if lot:
        yield lot
