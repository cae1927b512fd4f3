"""Which slot of the key-value store holds which token."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..model.packing import shared_length

_ROOT = -1


def unshared(previous: list[int], tokens: list[int]) -> int:
    """The slots that `tokens` needs where `previous` is cached."""
    return len(tokens) - shared_length(np.array(previous), np.array(tokens))


class PrefixCache:
    """A tree of tokens, one to a slot. Sequences with a common prefix share its slots, whenever they were run."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._last_used = np.zeros(capacity, np.int64)
        self._clock = 0
        self.clear()

    def clear(self) -> None:
        self._slots: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._free: list[int] = []

    @property
    def room(self) -> int:
        return self.capacity - len(self._edges)

    def follow(self, path: list[int], tokens: Sequence[int]) -> None:
        """Lengthen `path` as far as `tokens` are cached already."""
        for token in tokens[len(path) :]:
            if (slot := self._slots.get((path[-1] if path else _ROOT, token))) is None:
                return
            path.append(slot)

    def extend(self, path: list[int], tokens: Sequence[int]) -> int:
        """Lengthen `path` to hold all of `tokens`. Returns how many slots, at its end, are new."""
        new = 0
        for token in tokens[len(path) :]:
            edge = (path[-1] if path else _ROOT, token)
            slot = self._slots.get(edge)
            if slot is None:
                # Freed slots are used first, so that memory is touched only as far as it is needed.
                slot = self._slots[edge] = self._free.pop() if self._free else len(self._edges)
                self._edges[slot] = edge
                new += 1
            path.append(slot)
        return new

    def touch(self, path: list[int]) -> None:
        self._clock += 1
        self._last_used[path] = self._clock

    def make_room(self, needed: int, live_paths: Iterable[list[int]]) -> None:
        """Forget the paths that were used longest ago, and never a live one."""
        if needed <= self.room:
            return
        newest_idle = self._clock
        for path in live_paths:
            self.touch(path)
        slots = np.fromiter(self._edges, np.int64)
        ages = self._last_used[slots]
        # A quarter at a time keeps this scan rare. A parent is never older than its child, so no orphan is left.
        count = min(max(needed - self.room, self.capacity // 4), len(slots))
        cutoff = min(np.partition(ages, count - 1)[count - 1], newest_idle)
        for slot in slots[ages <= cutoff].tolist():
            del self._slots[self._edges.pop(slot)]
            self._free.append(slot)
