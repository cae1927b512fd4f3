"""AdamW that clips first, whether it is given whole parameters or one rank's shard of them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed, nn

MOMENTS = ("exp_avg", "exp_avg_sq")
_MAX_GRADIENT_NORM = 1.0


class ClippedAdamW(torch.optim.AdamW):
    def __init__(self, parameters: list[nn.Parameter], *, sharded: bool) -> None:
        super().__init__(parameters, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
        self._sharded = sharded
        self._learning_rate: float | None = None
        self._gradient_norm = math.nan

    def run(self, step: Callable[[], object], learning_rate: float | None) -> float:
        """Take a step by calling `step`, ours or a wrapper's, and return the gradient's norm before clipping.

        Without a learning rate, or where the norm is not finite, nothing changes.
        """
        self._learning_rate, self._gradient_norm = learning_rate, math.nan
        step()
        return self._gradient_norm

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        if not self.state:  # Adam would wait for a gradient, and till then there would be nothing to load into.
            for parameter in group["params"]:
                moments = {moment: torch.zeros_like(parameter) for moment in MOMENTS}
                self.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        if self._learning_rate is None:
            return
        # On a CPU, torch's `norm` of a tensor as long as a shard is wrong in the fourth digit; its `sum` is not.
        squares = torch.cat([p.grad.flatten() for p in group["params"] if p.grad is not None]).square_().sum()
        if self._sharded:
            distributed.all_reduce(squares)
        norm = squares.sqrt()
        self._gradient_norm = norm.item()
        if math.isfinite(self._gradient_norm):
            nn.utils.clip_grads_with_norm_(group["params"], _MAX_GRADIENT_NORM, norm)
            group["lr"] = self._learning_rate
            super().step()

    @property
    def steps(self) -> int:
        return int(torch.stack([state["step"] for state in self.state.values()]).max())

    @steps.setter
    def steps(self, count: int) -> None:
        for state in self.state.values():
            state["step"].fill_(count)
