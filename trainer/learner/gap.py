"""How far the sampler's log-probs may be from the learner's."""

from collections.abc import Iterable, Sequence
from math import fsum

import torch

from ..errors import TrainingError

# Each lies between what rounding and what a stale adapter were measured to give: see docs/benchmarks.md.
_DEFAULT_LIMITS = {torch.float32: 0.002, torch.bfloat16: 0.05}


def measure_gap(learner: Iterable[Sequence[float]], sampler: Iterable[Sequence[float]]) -> float:
    """The mean difference in nats a token, over one plus the mean surprisal.

    Rounding moves the log-probs of uncertain text most, so no plain limit would suit both stories and rote queries.
    """
    pairs = [pair for both in zip(learner, sampler, strict=True) for pair in zip(*both, strict=True)]
    return fsum(abs(ours - theirs) for ours, theirs in pairs) / (fsum(1 - theirs for _, theirs in pairs) or 1)


def gap_limit(dtype: torch.dtype, chosen: float | None) -> float:
    return chosen or _DEFAULT_LIMITS[dtype]


def require_small_gap(gap: float, limit: float) -> None:
    if not gap <= limit:
        raise TrainingError(
            f"The gap between the sampler's and the learner's log-probs is {gap:.3g} (the limit is {limit}), so the "
            "samples are not this policy's. Run `weightloop doctor`: if it finds a gap near this one on the base "
            "model too, the cause is rounding, and you may raise hardware.max_sampler_gap."
        )
