"""AdamW that clips first, whether it is given whole parameters or one rank's shard of them."""

import math
from typing import Any

import torch
from torch import Tensor, distributed, nn

MOMENTS = ("exp_avg", "exp_avg_sq")
_MAX_GRADIENT_NORM = 1.0


class ClippedAdamW(torch.optim.AdamW):
    def __init__(self, parameters: list[nn.Parameter], *, sharded: bool) -> None:
        super().__init__(parameters, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
        self._sharded = sharded
        self.learning_rate: float | None = None
        """With None, a step changes nothing."""
        self.gradient_norm = math.nan
        """Of the last step, before clipping. Where it is not finite, the step changed nothing."""

    def step(self, closure: Any = None) -> Any:
        if self.learning_rate is None:
            return
        (group,) = self.param_groups
        norm = nn.utils.get_total_norm([parameter.grad for parameter in group["params"] if parameter.grad is not None])
        if self._sharded:
            distributed.all_reduce(norm.square_())
            norm.sqrt_()
        self.gradient_norm = norm.item()
        if math.isfinite(self.gradient_norm):
            nn.utils.clip_grads_with_norm_(group["params"], _MAX_GRADIENT_NORM, norm)
            group["lr"] = self.learning_rate
            super().step()

    def create_state(self, parameters: list[Tensor]) -> None:
        """Adam would wait for its first step. With state from the start, it can always be read and written in place."""
        for parameter in parameters:
            moments = {moment: torch.zeros_like(parameter) for moment in MOMENTS}
            self.state[parameter] = {"step": parameter.new_zeros(()), **moments}

    @property
    def steps(self) -> int:
        return int(torch.stack([state["step"] for state in self.state.values()]).max())

    @steps.setter
    def steps(self, count: int) -> None:
        for state in self.state.values():
            state["step"].fill_(count)
