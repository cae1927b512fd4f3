"""How far the sampler's log-probs may be from the learner's."""

import torch

from ..errors import TrainingError

# The mean difference in nats a token beyond which samples are taken to be another policy's. Each lies between what
# rounding and what a stale adapter were measured to give: see docs/benchmarks.md.
_DEFAULT_LIMITS = {torch.float32: 0.002, torch.bfloat16: 0.07}


def gap_limit(dtype: torch.dtype, chosen: float | None) -> float:
    return chosen or _DEFAULT_LIMITS[dtype]


def require_small_gap(gap: float, limit: float) -> None:
    if not gap <= limit:
        raise TrainingError(
            f"The sampler's log-probs differ from the learner's by {gap:.3g} nats a token (the limit is {limit}), so "
            "the samples are not this policy's. Run `weightloop doctor`: if it finds a gap near this one on the base "
            "model too, the cause is rounding, and you may raise hardware.max_sampler_gap."
        )
