"""From hidden states to log-probs, never holding the logits of more than a few tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..constraints.grammar import Mask
from .linear import linear
from .masks import mask_bias

_CHUNK_LOGITS = 1 << 23


def chunk_rows(vocabulary: int, device: torch.device) -> int:
    return max(1, _CHUNK_LOGITS * (1 if device.type == "cpu" else 16) // vocabulary)


def logits_of(hidden: Tensor, weight: Tensor, softcap: float | None) -> Tensor:
    """In fp32, whatever the model's precision."""
    if hidden.is_cuda and hidden.dtype == torch.bfloat16:
        logits = torch.mm(hidden, weight.T, out_dtype=torch.float32)  # Never rounded to bf16, nor copied.
    else:
        logits = linear(hidden, weight).float()
    return logits if softcap is None else logits.div_(softcap).tanh_().mul_(softcap)


def softcap_of(model: Any) -> float | None:
    return getattr(model.config, "final_logit_softcapping", None)


class _TargetLogprobs(torch.autograd.Function):
    """The head is frozen, so each log-prob's gradient is one hidden-sized vector, found while the logits are at hand.

    Nothing vocabulary-sized is saved or computed again.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        targets: Tensor,
        weight: Tensor,
        softcap: float | None,
        temperature: float,
        masks: Sequence[Mask | None],
    ) -> Tensor:
        logprobs, slopes = [], []
        rows = chunk_rows(len(weight), hidden.device)
        for chunk, (states, wanted) in enumerate(zip(hidden.split(rows), targets[:, None].split(rows), strict=True)):
            logits = logits_of(states, weight, softcap)
            scaled = logits if temperature == 1 else logits / temperature
            if any(own := masks[chunk * rows : (chunk + 1) * rows]):
                scaled = mask_bias(own, len(weight), hidden.device).add_(scaled)
            distribution = scaled.log_softmax(-1)
            chosen = distribution.gather(1, wanted)
            logprobs.append(chosen[:, 0])
            if ctx.needs_input_grad[0]:
                excess = distribution.exp_().scatter_(1, wanted, chosen.expm1())
                if softcap is not None:
                    excess *= 1 - (logits / softcap) ** 2
                slopes.append(linear(excess.to(weight.dtype), weight.T))
        if slopes:
            ctx.save_for_backward(torch.cat(slopes))
            ctx.temperature = temperature
        return torch.cat(logprobs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (slopes,) = ctx.saved_tensors
        return (slopes * (gradients[0][:, None] / -ctx.temperature)).to(slopes.dtype), None, None, None, None, None


def target_logprobs(
    model: Any, hidden: Tensor, targets: Tensor, temperature: float, masks: Sequence[Mask | None] = ()
) -> Tensor:
    """`masks` has one for each target, or is empty."""
    weight = model.get_output_embeddings().weight
    return _TargetLogprobs.apply(hidden, targets, weight, softcap_of(model), temperature, masks)  # pyright: ignore[reportReturnType]
