"""How ranks hold the model, and add up their gradients. Every rank makes the same calls in the same order."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, distributed, nn

from ...rollouts.model.packing import Targets, pack_logprobs
from .optimizer import ClippedAdamW

WEIGHTS = "weights"
# For a rank that has no work, but must make a pass.
FILLER = Targets([0, 0, 0], [2])


class Strategy(Protocol):
    optimizer: ClippedAdamW
    in_lockstep: bool
    """Whether passes hold collectives, so that a rank that leaves one strands the others."""

    def forward(self, pack: Sequence[Targets], temperature: float) -> Tensor: ...

    def backward(self, loss: Tensor, *, last: bool) -> None: ...

    def discard_gradients(self) -> None: ...

    def apply_gradients(self, learning_rate: float) -> float:
        """Step on the sum of every rank's gradients, as `ClippedAdamW.run` does."""
        ...

    def read(self, part: str) -> dict[str, Tensor]:
        """The adapter's `WEIGHTS` or one of the optimizer's moments: whole copies, on the CPU, by saved name."""
        ...

    def write(self, part: str, tensors: Mapping[str, Tensor]) -> None: ...


class Replicated:
    """Data parallelism with the whole model on each rank; also the way of a single process.

    The adapter is so small that one all-reduce after the last pass is enough. torch's DDP wrapper would put
    collectives inside the backward pass, where running out of memory cannot be survived.
    """

    in_lockstep = False

    def __init__(self, model: Any, trained: Mapping[str, nn.Parameter], ranks: int) -> None:
        self._model = model
        self._trained = trained
        self._ranks = ranks
        self.optimizer = ClippedAdamW(list(trained.values()), sharded=False)
        self.optimizer.run(self.optimizer.step, None)  # Creates its state.

    def forward(self, pack: Sequence[Targets], temperature: float) -> Tensor:
        return pack_logprobs(self._model, pack, temperature)

    def backward(self, loss: Tensor, *, last: bool) -> None:
        loss.backward()

    def discard_gradients(self) -> None:
        self.optimizer.zero_grad()

    def apply_gradients(self, learning_rate: float) -> float:
        if self._ranks > 1:
            parameters = self._trained.values()
            total = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
            distributed.all_reduce(total)
            for parameter, gradient in zip(parameters, total.split([p.numel() for p in parameters]), strict=True):
                parameter.grad = gradient.view_as(parameter)
        return self.optimizer.run(self.optimizer.step, learning_rate)

    def read(self, part: str) -> dict[str, Tensor]:
        return {name: self._tensor(part, name).to("cpu", copy=True) for name in self._trained}

    def write(self, part: str, tensors: Mapping[str, Tensor]) -> None:
        for name in self._trained:
            self._tensor(part, name).copy_(tensors[name])

    def _tensor(self, part: str, name: str) -> Tensor:
        parameter = self._trained[name]
        return parameter.detach() if part == WEIGHTS else self.optimizer.state[parameter][part]
