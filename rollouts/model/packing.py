"""Log-probs of many sequences in few forward passes, with each shared prefix computed once."""

import inspect
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..constraints.grammar import Mask, Span, masks_at
from .attention import TreePlan
from .head import target_logprobs
from .loading import supports_tree
from .masks import mask_bias
from .runs import Indices, Run


@dataclass(frozen=True)
class Targets:
    """A sequence, and the rising positions (none of them 0) whose log-probs are wanted."""

    tokens: Sequence[int]
    positions: Sequence[int]
    spans: Sequence[Span] = field(default=(), kw_only=True)
    """Within these, log-probs are renormalised over the tokens that were allowed."""

    def masks(self) -> list[Mask | None]:
        return masks_at(self.tokens, self.positions, self.spans)

    @property
    def inputs(self) -> Indices:
        """The tokens that the last target depends on; the rest are never computed."""
        return np.asarray(self.tokens[: self.positions[-1]], dtype=np.int64)


def shared_length(first: Indices, second: Indices) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class PrefixOrder:
    """The chosen sequences, sorted so that each is beside the one that shares most with it."""

    def __init__(self, sequences: Sequence[Targets], chosen: Iterable[int]) -> None:
        inputs = {index: sequences[index].inputs for index in chosen}
        self._entries: list[tuple[int, int, int]] = []
        previous = np.empty(0, np.int64)
        for index in sorted(inputs, key=lambda index: inputs[index].tobytes()):
            self._entries.append((index, len(inputs[index]), shared_length(previous, inputs[index])))
            previous = inputs[index]

    def cut(self, budget: int, limit: float = math.inf) -> list[tuple[list[int], int]]:
        """Each pack's sequences and its number of distinct tokens, which is about `budget`.

        Sequences that mostly share may grow a pack to twice its first, so that a long prompt is still shared. Only a
        lone sequence ever exceeds `limit`.
        """
        packs: list[list[int]] = []
        sizes: list[int] = []
        capacity = 0
        for index, length, shared in self._entries:
            if packs and sizes[-1] + length - shared <= (capacity if 2 * shared >= length else min(budget, limit)):
                packs[-1].append(index)
                sizes[-1] += length - shared
            else:
                packs.append([index])
                sizes.append(length)
                capacity = min(max(budget, 2 * length), limit)
        return list(zip(packs, sizes, strict=True))


def plan_packs(sequences: Sequence[Targets], budget: int) -> list[list[int]]:
    """Indices of the sequences in each pack. Those without targets are in none."""
    wanted = (index for index, sequence in enumerate(sequences) if sequence.positions)
    return [members for members, _ in PrefixOrder(sequences, wanted).cut(budget)]


def pack_logprobs(model: Any, pack: Sequence[Targets], temperature: float = 1.0) -> Tensor:
    """The fp32 log-prob of every target, sequence after sequence. Differentiable."""
    if not supports_tree(model.config):
        return torch.cat([_plain_logprobs(model, sequence, temperature) for sequence in pack])
    tokens: list[int] = []
    runs, edges = [], []
    # Equal tokens share a hidden state, but a log-prob only if their masks are equal too.
    numbers: dict[Mask | None, int] = {None: 0}
    previous = path = np.empty(0, np.int64)
    for sequence in pack:
        inputs = sequence.inputs
        shared = shared_length(previous, inputs)
        new = len(inputs) - shared
        path = np.concatenate((path[:shared], np.arange(len(tokens), len(tokens) + new)))
        previous = inputs
        if new:
            runs.append(Run(path, new))
            tokens += inputs[shared:].tolist()
        positions = np.asarray(sequence.positions)
        numbered = [numbers.setdefault(mask, len(numbers)) for mask in sequence.masks()] if sequence.spans else 0
        columns = np.broadcast_arrays(path[positions - 1], np.asarray(sequence.tokens)[positions], numbered)
        edges.append(np.stack(columns))
    distinct, edge_of_target = np.unique(np.concatenate(edges, axis=1), axis=1, return_inverse=True)
    nodes, targets = torch.from_numpy(distinct[:2]).to(model.device)
    known = list(numbers)
    masks = [known[number] for number in distinct[2].tolist()] if len(known) > 1 else ()
    hidden = TreePlan(runs, model.device).hidden_states(model, tokens)
    logprobs = target_logprobs(model, hidden.index_select(0, nodes), targets, temperature, masks)
    return logprobs.index_select(0, torch.from_numpy(edge_of_target.ravel()).to(model.device))


def _plain_logprobs(model: Any, sequence: Targets, temperature: float) -> Tensor:
    tokens = torch.tensor(sequence.tokens, device=model.device)
    positions = torch.tensor(sequence.positions, device=model.device)
    inputs = {"input_ids": tokens[None, : sequence.positions[-1]], "use_cache": False}
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        logits = model(**inputs, logits_to_keep=positions - 1).logits[0]
    else:
        logits = model(**inputs).logits[0, positions - 1]
    if sequence.spans:
        logits = logits.float() + mask_bias(sequence.masks(), logits.shape[1], logits.device)
    return -torch.nn.functional.cross_entropy(logits.float() / temperature, tokens[positions], reduction="none")


@torch.no_grad()
def score(model: Any, sequences: Sequence[Targets], budget: int, temperature: float = 1.0) -> list[list[float]]:
    """The log-probs of each sequence's targets, in the order given."""
    scores: list[list[float]] = [[] for _ in sequences]
    for members in plan_packs(sequences, budget):
        pack = [sequences[member] for member in members]
        logprobs = pack_logprobs(model, pack, temperature).split([len(sequence.positions) for sequence in pack])
        for member, values in zip(members, logprobs, strict=True):
            scores[member] = values.tolist()
    return scores
