"""How far the sampler's log-probs may be from the learner's."""

import torch

from ..errors import TrainingError

# The mean difference in nats a token beyond which samples are taken to be another policy's.
MAX_SAMPLER_GAP = {torch.float32: 0.01, torch.bfloat16: 0.15}


def require_small_gap(gap: float, dtype: torch.dtype) -> None:
    if not gap <= MAX_SAMPLER_GAP[dtype]:
        raise TrainingError(
            f"The sampler's log-probs differ from the learner's by {gap:.3g} nats a token (the limit is "
            f"{MAX_SAMPLER_GAP[dtype]}), so the samples are not this policy's. If the run is in bf16, try "
            "hardware.precision=fp32."
        )
