"""One learner for every stage."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from ...rollouts.model.adapter import Adapter
from ...rollouts.model.loading import ModelSource, default_pack_tokens
from ...rollouts.model.packing import Targets, pack_logprobs, plan_packs, score
from ...verifiers.base import InputError
from ..config import LoraSettings
from ..errors import TrainingError
from .lora import add_lora
from .losses import imitation_loss, kl_penalty, policy_loss, rehearsal_loss
from .sample import Sample

_MAX_GRADIENT_NORM = 1.0
# The mean difference in nats a token beyond which samples are taken to be another policy's.
_MAX_SAMPLER_GAP = {torch.float32: 0.01, torch.bfloat16: 0.15}


@dataclass(frozen=True)
class Update:
    loss: float
    gradient_norm: float
    """Before clipping."""
    sampler_gap: float | None
    tokens: int


@dataclass(frozen=True)
class _Pass:
    loss: float
    sampler_gap: float | None
    logprobs: dict[int, Tensor]


class _Scorer(nn.Module):
    """A pack's log-probs as one `forward`, which is the unit that accelerate wraps."""

    def __init__(self, adapted: Any) -> None:
        super().__init__()
        self.adapted = adapted

    def forward(self, pack: Sequence[Targets], temperature: float) -> Tensor:
        return pack_logprobs(self.adapted.get_base_model(), pack, temperature)


class Learner:
    def __init__(
        self,
        source: ModelSource,
        lora: LoraSettings,
        accelerator: Accelerator,
        seed: int,
        pack_tokens: int | None = None,
    ) -> None:
        self._accelerator = accelerator
        self._max_gap = _MAX_SAMPLER_GAP[source.dtype]
        self._pack_tokens = pack_tokens or default_pack_tokens(source.device)
        model: Any = source.load()
        if source.device.type == "cuda":
            checkpoint_activations(model)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.model = add_lora(model, lora.rank, lora.alpha)
        self.model.peft_config["default"].revision = source.revision
        self._config = json.loads(json.dumps(self.model.peft_config["default"].to_dict(), default=sorted))
        self._config["inference_mode"] = True
        self._parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(self._parameters, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
        self._scorer, self._optimizer = accelerator.prepare(_Scorer(self.model), optimizer)
        self._initial = self.adapter()

    def adapter(self) -> Adapter:
        """A copy of the weights as they are now."""
        tensors = get_peft_model_state_dict(self.model, save_embedding_layers=False)
        return Adapter(self._config, {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()})

    def optimizer_state(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load(self, adapter: Adapter | None, optimizer_state: dict[str, Any] | None = None) -> None:
        """Start from `adapter` (None is the base model), with a fresh optimizer unless its state is given."""
        adapter = adapter or self._initial
        if _layout(adapter) != _layout(self._initial):
            raise InputError(
                f"The adapter to start from (rank {adapter.config.get('r')}, alpha {adapter.config['lora_alpha']}) "
                "does not fit: set lora.rank and lora.alpha to match. It must cover the same linear layers."
            )
        set_peft_model_state_dict(self.model, dict(adapter.tensors))
        self._optimizer.state.clear()
        if optimizer_state is not None:
            self._optimizer.load_state_dict(optimizer_state)

    def logprobs(self, samples: Sequence[Sample], adapter: Adapter | None, temperature: float) -> list[list[float]]:
        """What another adapter makes of the samples' trained tokens."""
        current = self.adapter()
        set_peft_model_state_dict(self.model, dict((adapter or self._initial).tensors))
        try:
            return score(self.model.get_base_model(), samples, self._pack_tokens, temperature)
        finally:
            set_peft_model_state_dict(self.model, dict(current.tensors))

    def step(
        self,
        samples: Sequence[Sample],
        learning_rate: float,
        *,
        temperature: float = 1.0,
        kl_weight: float = 0.0,
        updates: int = 1,
    ) -> Update:
        """Update the adapter `updates` times on the same samples, and report on the first time."""
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        first = self.backward(samples, temperature, kl_weight)
        if first.sampler_gap is not None and not first.sampler_gap <= self._max_gap:
            raise TrainingError(
                f"The sampler's log-probs differ from the learner's by {first.sampler_gap:.3g} nats a token (the limit "
                f"is {self._max_gap}), so the samples are not this policy's. If the run is in bf16, try "
                "hardware.precision=fp32."
            )
        norm = self._apply_gradients()
        for _ in range(updates - 1):
            self.backward(samples, temperature, kl_weight, first.logprobs)
            self._apply_gradients()
        return Update(first.loss, norm, first.sampler_gap, sum(len(sample.positions) for sample in samples))

    def backward(
        self,
        samples: Sequence[Sample],
        temperature: float = 1.0,
        kl_weight: float = 0.0,
        old_logprobs: dict[int, Tensor] | None = None,
    ) -> _Pass:
        """Leave in `.grad` the gradient of the mean loss over all the samples' trained tokens."""
        if not samples or not all(sample.positions for sample in samples):
            raise ValueError("Every step needs samples, and every sample a token to train on.")
        self._optimizer.zero_grad()
        tokens = sum(len(sample.positions) for sample in samples)
        total, seen, gaps = 0.0, {}, []
        for members, pack_temperature in self._packs(samples, temperature):
            pack = [samples[member] for member in members]
            parts = self._scorer(pack, pack_temperature).split([len(sample.positions) for sample in pack])
            losses = []
            for member, sample, logprobs in zip(members, pack, parts, strict=True):
                seen[member] = logprobs.detach()
                losses.append(_sample_loss(sample, logprobs, (old_logprobs or seen)[member], kl_weight))
                if sample.sampler_logprobs is not None:
                    gaps.append((seen[member] - logprobs.new_tensor(sample.sampler_logprobs)).abs())
            loss = torch.cat(losses).sum() / tokens
            self._accelerator.backward(loss)
            total += loss.item()
        return _Pass(total, torch.cat(gaps).mean().item() if gaps else None, seen)

    def _packs(self, samples: Sequence[Sample], temperature: float) -> list[tuple[list[int], float]]:
        """Imitation is always at temperature 1; the policy gradient is at the sampler's."""
        by_temperature: dict[float, list[int]] = {}
        for index, sample in enumerate(samples):
            by_temperature.setdefault(1.0 if sample.sampler_logprobs is None else temperature, []).append(index)
        return [
            ([indices[member] for member in members], pack_temperature)
            for pack_temperature, indices in by_temperature.items()
            for members in plan_packs([samples[index] for index in indices], self._pack_tokens)
        ]

    def _apply_gradients(self) -> float:
        norm: Any = self._accelerator.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        if not torch.isfinite(norm):
            raise TrainingError("The gradient is not finite. Try a lower learning rate.")
        self._optimizer.step()
        return norm.item()


def _sample_loss(sample: Sample, logprobs: Tensor, old_logprobs: Tensor, kl_weight: float) -> Tensor:
    weights = logprobs.new_tensor(sample.weights)
    reference = None if sample.reference_logprobs is None else logprobs.new_tensor(sample.reference_logprobs)
    if sample.sampler_logprobs is None:
        return imitation_loss(logprobs, weights) if reference is None else rehearsal_loss(logprobs, reference, weights)
    loss = policy_loss(logprobs, old_logprobs, logprobs.new_tensor(sample.sampler_logprobs), weights)
    return loss if reference is None else loss + kl_weight * kl_penalty(logprobs, reference)


def _layout(adapter: Adapter) -> dict[str, tuple[torch.Size, torch.Size, float]]:
    return {name: (change.down.shape, change.up.shape, change.scale) for name, change in adapter.changes().items()}


def checkpoint_activations(model: Any) -> None:
    """transformers checkpoints only layers in training mode, which would also turn dropout on."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
