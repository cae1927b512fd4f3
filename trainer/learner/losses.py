"""The loss of each token. The learner sums them and divides by the whole step's tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .sample import Sample

CLIP = 0.2
MAX_IMPORTANCE = 2.0
# Clamped before `exp`, since an overflow leaves NaN gradients whatever is done to it afterwards.
_MAX_LOG_RATIO = 20.0


def _ratio(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()


def imitation_loss(logprobs: Tensor, weights: Tensor) -> Tensor:
    return -weights * logprobs


def rehearsal_loss(logprobs: Tensor, base_logprobs: Tensor, weights: Tensor) -> Tensor:
    """Estimates KL(base ‖ policy) on the base's own samples.

    Unlike imitating them, this has no gradient while the policy agrees with the base, so it adds no noise and cannot
    overfit. It turns linear for tokens that became far likelier, so that one rare token cannot take over a step.
    """
    log_ratio = logprobs - base_logprobs
    bounded = log_ratio.clamp(max=1.0)
    return weights * (bounded.exp() * (1 + log_ratio - bounded) - 1 - log_ratio)


def policy_loss(logprobs: Tensor, old_logprobs: Tensor, sampler_logprobs: Tensor, advantages: Tensor) -> Tensor:
    """The clipped policy gradient.

    The clip is measured from the learner's own log-probs before the batch's first update, so that rounding in the
    sampler clips nothing. What the sampler did differently is corrected by a truncated importance weight.
    """
    ratio = _ratio(logprobs - old_logprobs)
    importance = _ratio(old_logprobs - sampler_logprobs).clamp(max=MAX_IMPORTANCE)
    return -importance * torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)


def kl_penalty(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """Schulman's k3 estimate of KL(policy ‖ reference)."""
    log_ratio = (reference_logprobs - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return log_ratio.exp() - log_ratio - 1


def token_losses(samples: Sequence[Sample], logprobs: Tensor, old_logprobs: Tensor, kl_weight: float) -> Tensor:
    """For the samples' tokens end to end, each with the loss of its sample's kind."""
    columns = torch.from_numpy(np.concatenate([_columns(sample) for sample in samples], axis=1)).to(logprobs.device)
    weights, sampler, sampled, reference, held = columns
    anchor = kl_weight * held * kl_penalty(logprobs, reference)
    policy = policy_loss(logprobs, old_logprobs, sampler, weights) + anchor
    supervised = torch.where(held > 0, rehearsal_loss(logprobs, reference, weights), imitation_loss(logprobs, weights))
    return torch.where(sampled > 0, policy, supervised)


def _columns(sample: Sample) -> np.ndarray:
    """The weights, then each optional list of log-probs and whether the sample has it."""
    columns = np.zeros((5, len(sample.positions)), np.float32)
    columns[0] = sample.weights
    for row, values in ((1, sample.sampler_logprobs), (3, sample.reference_logprobs)):
        if values is not None:
            columns[row], columns[row + 1] = values, 1
    return columns
