"""Running samples through the model: each rank its share, in micro-batches that shrink when memory runs out."""

import gc
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from accelerate import Accelerator, PartialState
from accelerate.utils import gather_object
from torch import Tensor

from ...rollouts.model.packing import Targets
from ..errors import TrainingError
from .dealing import MicroBatch, deal
from .strategy import FILLER, Strategy

# From a micro-batch's indices and its targets' log-probs to its part of the step's loss.
LossOf = Callable[[Sequence[int], Tensor], Tensor]


class StrandedError(Exception):
    """This rank fell out of a collective that the others are still in."""


@dataclass(frozen=True)
class Outcome:
    loss: float
    logprobs: dict[int, Tensor]
    """By the sequence's index, on the CPU."""


class Passes:
    def __init__(self, strategy: Strategy, group: Accelerator | PartialState, budget: int, limit: float) -> None:
        self._strategy = strategy
        self._rank, self._ranks = group.process_index, group.num_processes
        self._budget = budget
        self._limit = limit

    def run(self, sequences: Sequence[Targets], temperatures: Sequence[float], loss_of: LossOf | None) -> Outcome:
        """The same outcome on every rank. With `loss_of`, gradients are left with the strategy."""
        while True:
            hand = deal(sequences, temperatures, self._ranks, self._budget, self._limit)[self._rank]
            if loss_of:
                self._strategy.discard_gradients()
            with torch.set_grad_enabled(loss_of is not None):
                shares = gather_object([self._run_share(sequences, hand, loss_of)])
            too_large = [share for share in shares if isinstance(share, MicroBatch)]
            if not too_large:
                logprobs = {index: values for share in shares for index, values in share.logprobs.items()}
                return Outcome(sum(share.loss for share in shares), logprobs)
            self._shrink(too_large)

    def _run_share(
        self, sequences: Sequence[Targets], hand: list[MicroBatch], loss_of: LossOf | None
    ) -> Outcome | MicroBatch:
        """The outcome, or the micro-batch that did not fit."""
        total, logprobs = 0.0, {}
        for turn, batch in enumerate(hand, 1):
            pack = [sequences[member] for member in batch.members]
            try:
                joined = self._strategy.forward(pack or [FILLER], batch.temperature)
                if loss_of:
                    loss = loss_of(batch.members, joined) if pack else 0 * joined.sum()
                    self._strategy.backward(loss, last=turn == len(hand))
                    total += loss.item()
            except torch.OutOfMemoryError as error:
                if self._strategy.in_lockstep:
                    raise StrandedError(f"{_no_room(batch)} ZeRO cannot try again. {_cure(batch)}") from error
                return batch
            parts = joined.detach().cpu().split([len(sequence.positions) for sequence in pack]) if pack else ()
            # Copies, since a view is pickled with all of its storage.
            logprobs |= {member: part.clone() for member, part in zip(batch.members, parts, strict=True)}
        return Outcome(total, logprobs)

    def _shrink(self, too_large: list[MicroBatch]) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        batch = min(too_large, key=lambda batch: (len(batch.members) > 1, batch.tokens))
        if len(batch.members) <= 1:
            raise TrainingError(f"{_no_room(batch)} {_cure(batch)}")
        self._limit = batch.tokens // 2
        if not self._rank:
            logging.getLogger(__name__).warning("%s Going on with at most %d.", _no_room(batch), self._limit)


def _no_room(batch: MicroBatch) -> str:
    return f"Memory ran out on a micro-batch of {batch.tokens} tokens."


def _cure(batch: MicroBatch) -> str:
    if len(batch.members) > 1:
        return f"Set hardware.pack_tokens={max(1, batch.tokens // 2)}."
    return "It was one sequence, which hardware.pack_tokens cannot divide: shorten episodes, or use a smaller model."
