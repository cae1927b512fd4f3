"""Two ways to advance a batch of rows: over the prefix cache, or through the model's own `generate`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from ..model.attention import KeyValueStore, TreePlan
from ..model.head import chunk_rows, logits_of, softcap_of
from ..model.loading import default_pack_tokens, supports_tree
from ..model.runs import Run, cut_runs
from .cache import PrefixCache, unshared
from .graphs import GraphDecoder, can_decode_by_graph
from .sampling import Row, sample
from .weights import AdaptedWeights

_Work = list[tuple[Row, int]]
"""Rows, and how many of each one's last tokens are to be computed."""
_States = list[tuple[list[int], Tensor]]
"""Slots that a row samples from, and their hidden states."""


class TreeRunner:
    """Gives every row one more token a call. Rows that are equal so far are computed once."""

    def __init__(self, model: Any, weights: AdaptedWeights, capacity: int) -> None:
        self._model = model
        self._head = weights.head
        self._pack_tokens = default_pack_tokens(model.device)
        self._cache = PrefixCache(capacity)
        self._store = KeyValueStore(capacity + 1)
        self._decoder = GraphDecoder(model, weights, self._store) if can_decode_by_graph(model.device) else None

    def forget(self) -> None:
        self._cache.clear()
        if self._decoder:
            self._decoder.forget()

    def advance(self, rows: Sequence[Row]) -> None:
        cache = self._cache
        started = [row for row in rows if row.slots]
        joining = [row for row in rows if not row.slots]
        for row in joining:
            cache.follow(row.slots, row.tokens)
        cache.make_room(len(started) + _uncached_tokens(joining), (row.slots for row in rows))
        # Single tokens and prompts take separate passes, since they want tiles of different heights.
        decoding: _Work = []
        filling: _Work = []
        readers: dict[int, list[Row]] = defaultdict(list)
        computed: set[int] = set()
        for index, row in enumerate(started + joining):
            work = decoding if index < len(started) else filling
            new = cache.extend(row.slots, row.tokens)
            if not new and row.slots[-1] not in computed:
                new = 1  # Its keys are cached, but its logits are not.
            if new:
                computed.update(row.slots[-new:])
                work.append((row, new))
            readers[row.slots[-1]].append(row)
        slots, states = zip(*self._decode(decoding, readers), *self._forward(filling, readers), strict=True)
        self._sample(torch.cat(states), [readers[slot] for lot in slots for slot in lot])

    def release(self, row: Row) -> None:
        """The row has ended; its tokens stay cached for a later turn until their room is needed."""
        self._cache.touch(row.slots)
        if self._decoder:
            self._decoder.release(row)

    def _decode(self, work: _Work, readers: dict[int, list[Row]]) -> _States:
        if not (self._decoder and work):
            return self._forward(work, readers)
        return [([row.slots[-1] for row, _ in work], self._decoder.hidden_states([row for row, _ in work]))]

    def _forward(self, work: _Work, readers: dict[int, list[Row]]) -> _States:
        tokens = [token for row, new in work for token in row.tokens[-new:]]
        whole = [Run(np.array(row.slots), new) for row, new in work]
        results = []
        for index, runs in enumerate(cut_runs(whole, self._pack_tokens)):
            plan = TreePlan(runs, self._model.device, self._store)
            start = index * self._pack_tokens
            hidden = plan.hidden_states(self._model, tokens[start : start + self._pack_tokens])
            read = {place: slot for place, slot in enumerate(plan.nodes.tolist()) if slot in readers}
            results.append((list(read.values()), hidden[list(read)]))
        return results

    def _sample(self, hidden: Tensor, readers: list[list[Row]]) -> None:
        size = chunk_rows(self._head.shape[0], hidden.device)
        for start in range(0, len(readers), size):
            logits = logits_of(hidden[start : start + size], self._head, softcap_of(self._model))
            sample(logits, readers[start : start + size])


def _uncached_tokens(rows: Sequence[Row]) -> int:
    """Counting once what several of the rows share."""
    ordered = sorted(rows, key=lambda row: row.tokens)
    earlier = [[], *(row.tokens for row in ordered)]
    return sum(min(len(r.tokens) - len(r.slots), unshared(e, r.tokens)) for e, r in zip(earlier, ordered, strict=False))


class PlainRunner:
    """For architectures that the tree does not know. Runs the rows to their ends in one call."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # The checkpoint's own settings would otherwise change the logits before we see them.
        model.generation_config = GenerationConfig()

    def forget(self) -> None:
        """Nothing is kept between calls."""

    def release(self, row: Row) -> None:
        """Nothing is kept between calls."""

    def advance(self, rows: Sequence[Row]) -> None:
        # Equal lengths need no padding, which not every architecture masks correctly.
        batches: dict[int, list[Row]] = defaultdict(list)
        for row in rows:
            batches[len(row.tokens)].append(row)
        for batch in batches.values():
            self._generate(batch)

    def _generate(self, rows: list[Row]) -> None:
        device = self._model.device

        def choose(_: Tensor, logits: Tensor) -> Tensor:
            live = [index for index, row in enumerate(rows) if not row.result.done()]
            sample(logits[live].float(), [[rows[index]] for index in live])
            chosen = torch.tensor([row.tokens[-1:] for row in rows], device=device)
            return torch.full_like(logits, -torch.inf).scatter_(1, chosen, 0.0)

        def finished(*_: Any, **__: Any) -> Tensor:
            return torch.tensor([row.result.done() for row in rows], device=device)

        input_ids = torch.tensor([row.tokens for row in rows], device=device)
        self._model.generate(
            input_ids=input_ids,
            attention_mask=torch.ones_like(input_ids),
            do_sample=False,
            max_new_tokens=max(row.tokens_left for row in rows),
            logits_processor=LogitsProcessorList([choose]),
            stopping_criteria=StoppingCriteriaList([finished]),
        )


def choose_runner(model: Any, weights: AdaptedWeights, capacity: int) -> TreeRunner | PlainRunner:
    return TreeRunner(model, weights, capacity) if supports_tree(model.config) else PlainRunner(model)
