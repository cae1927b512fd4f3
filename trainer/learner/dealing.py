"""Dividing a step's sequences into micro-batches: as many on each rank, with about as many tokens."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from ...rollouts.model.packing import PrefixOrder, Targets


@dataclass(frozen=True)
class MicroBatch:
    members: list[int]
    """Empty where a rank only keeps the others company."""
    tokens: int
    temperature: float


def deal(
    sequences: Sequence[Targets], temperatures: Sequence[float], ranks: int, budget: int, limit: float = math.inf
) -> list[list[MicroBatch]]:
    """Each rank's micro-batches. `budget` and `limit` are those of `PrefixOrder.cut`."""
    indices: dict[float, list[int]] = {}
    for index, (sequence, temperature) in enumerate(zip(sequences, temperatures, strict=True)):
        if sequence.positions:
            indices.setdefault(temperature, []).append(index)
    orders = {temperature: PrefixOrder(sequences, members) for temperature, members in indices.items()}

    def cut(limit: float) -> list[MicroBatch]:
        return [
            MicroBatch(members, tokens, temperature)
            for temperature, order in orders.items()
            for members, tokens in order.cut(budget, limit)
        ]

    batches = cut(limit)
    if ranks == 1 or not batches:
        return [batches] * ranks
    # The smallest packs that need no further round are the most even, and leave the fewest ranks idle.
    places = math.ceil(len(batches) / ranks) * ranks
    largest = max(batch.tokens for batch in batches)
    evenest = bisect_left(range(largest), True, key=lambda size: len(cut(min(size, limit))) <= places)
    batches = sorted(cut(min(evenest, limit)), key=lambda batch: -batch.tokens)
    batches += [MicroBatch([], 0, 1.0)] * (-len(batches) % ranks)

    # Like sizes run side by side, since under ZeRO each round waits for its slowest rank.
    hands: list[list[MicroBatch]] = [[] for _ in range(ranks)]
    for first in range(0, len(batches), ranks):
        lightest_first = sorted(hands, key=lambda hand: sum(batch.tokens for batch in hand))
        for hand, batch in zip(lightest_first, batches[first : first + ranks], strict=True):
            hand.append(batch)
    return hands
