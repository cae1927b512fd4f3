"""One learner for every stage. With several ranks, each has one, and all get the same calls."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from accelerate import Accelerator, PartialState
from peft import get_peft_model_state_dict
from torch import Tensor

from ...rollouts.model.adapter import Adapter
from ...rollouts.model.loading import ModelSource, default_pack_tokens, supports_tree
from ...verifiers.base import InputError
from ..config import LoraSettings
from ..errors import TrainingError
from .activations import checkpoint_activations, checkpoint_when_short
from .gap import gap_limit, measure_gap, require_small_gap
from .group import zero_stage
from .interface import Learning, Update
from .lora import add_lora
from .losses import token_losses
from .optimizer import MOMENTS
from .passes import Passes
from .sample import Sample, require_trainable
from .strategy import WEIGHTS, Replicated, Strategy


@dataclass(frozen=True)
class _Pass:
    loss: float
    sampler_gap: float | None
    logprobs: dict[int, Tensor]


class Learner(Learning):
    def __init__(
        self,
        source: ModelSource,
        lora: LoraSettings,
        accelerator: Accelerator | PartialState,
        seed: int,
        pack_tokens: int | None = None,
    ) -> None:
        self.dtype = source.dtype
        stage = zero_stage()
        # ZeRO-3 moves the weights one by one, as it divides them.
        model: Any = (replace(source, device=torch.device("cpu")) if stage == 3 else source).load()
        if source.device.type == "cuda":
            # ZeRO's ranks must all do the same, and cannot survive a wrong guess.
            (checkpoint_activations if stage else checkpoint_when_short)(model)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.model = add_lora(model, lora.rank, lora.alpha)
        self.model.peft_config["default"].revision = source.revision
        self._config = json.loads(json.dumps(self.model.peft_config["default"].to_dict(), default=sorted))
        self._config["inference_mode"] = True
        trained: Any = get_peft_model_state_dict(
            self.model, dict(self.model.named_parameters()), save_embedding_layers=False
        )
        if stage:
            from .zero import Sharded

            self._strategy: Strategy = Sharded(model, trained, stage, source.device)
        else:
            self._strategy = Replicated(model, trained, accelerator.num_processes)
        # The default gives way to a long shared prompt; a size that the user chose is there to save memory.
        budget, limit = pack_tokens or default_pack_tokens(source.device), pack_tokens or math.inf
        # Unpacked sequences take a forward pass each, and ranks must take equally many.
        self._passes = Passes(self._strategy, accelerator, budget, limit if supports_tree(model.config) else 0)
        self._initial = self.adapter()

    def adapter(self) -> Adapter:
        return Adapter(self._config, self._strategy.read(WEIGHTS))

    def optimizer_state(self) -> dict[str, Any]:
        return {"steps": self._strategy.optimizer.steps, **{moment: self._strategy.read(moment) for moment in MOMENTS}}

    def load(self, adapter: Adapter | None, optimizer_state: dict[str, Any] | None = None) -> None:
        if optimizer_state is None:
            zeros = {name: torch.zeros_like(tensor) for name, tensor in self._initial.tensors.items()}
            optimizer_state = {"steps": 0, **dict.fromkeys(MOMENTS, zeros)}
        if any(_shapes(optimizer_state.get(moment, {})) != _shapes(self._initial.tensors) for moment in MOMENTS):
            raise InputError("The saved optimizer state is not this adapter's.")
        self._use(adapter)
        self._strategy.optimizer.steps = optimizer_state["steps"]
        for moment in MOMENTS:
            self._strategy.write(moment, optimizer_state[moment])

    def logprobs(self, samples: Sequence[Sample], adapter: Adapter | None, temperature: float) -> list[list[float]]:
        current = self.adapter()
        self._use(adapter)
        # Not `finally`: restoring can take collectives, which the others would not join after one rank's own failure.
        try:
            logprobs = self._passes.run(samples, [temperature] * len(samples), None).logprobs
        except TrainingError:
            self._use(current)
            raise
        self._use(current)
        return [logprobs[index].tolist() if index in logprobs else [] for index in range(len(samples))]

    def step(
        self,
        samples: Sequence[Sample],
        learning_rate: float,
        *,
        temperature: float = 1.0,
        kl_weight: float = 0.0,
        updates: int = 1,
        max_gap: float | None = None,
    ) -> Update:
        first = self.backward(samples, temperature, kl_weight)
        if first.sampler_gap is not None:
            require_small_gap(first.sampler_gap, gap_limit(self.dtype, max_gap))
        norm = self._apply_gradients(learning_rate)
        for _ in range(updates - 1):
            self.backward(samples, temperature, kl_weight, first.logprobs)
            self._apply_gradients(learning_rate)
        return Update(first.loss, norm, first.sampler_gap, sum(len(sample.positions) for sample in samples))

    def backward(
        self,
        samples: Sequence[Sample],
        temperature: float = 1.0,
        kl_weight: float = 0.0,
        old_logprobs: dict[int, Tensor] | None = None,
    ) -> _Pass:
        """Find the gradient of the mean loss over all the samples' trained tokens. One process leaves it in `.grad`."""
        require_trainable(samples)
        tokens = sum(len(sample.positions) for sample in samples)

        def loss_of(members: Sequence[int], logprobs: Tensor) -> Tensor:
            old = torch.cat([old_logprobs[index] for index in members]) if old_logprobs else logprobs.detach()
            pack = [samples[index] for index in members]
            return token_losses(pack, logprobs, old.to(logprobs.device), kl_weight).sum() / tokens

        # Imitation is always at temperature 1; the policy gradient is at the sampler's.
        temperatures = [1.0 if sample.sampler_logprobs is None else temperature for sample in samples]
        outcome = self._passes.run(samples, temperatures, loss_of)
        sampled = {
            i: sample.sampler_logprobs for i, sample in enumerate(samples) if sample.sampler_logprobs is not None
        }
        gap = measure_gap((outcome.logprobs[index].tolist() for index in sampled), sampled.values())
        return _Pass(outcome.loss, gap if sampled else None, outcome.logprobs)

    def _use(self, adapter: Adapter | None) -> None:
        adapter = adapter or self._initial
        if _layout(adapter) != _layout(self._initial):
            raise InputError(
                f"The adapter to start from (rank {adapter.config.get('r')}, alpha {adapter.config['lora_alpha']}) "
                "does not fit: set lora.rank and lora.alpha to match. It must cover the same linear layers."
            )
        self._strategy.write(WEIGHTS, adapter.tensors)

    def _apply_gradients(self, learning_rate: float) -> float:
        norm = self._strategy.apply_gradients(learning_rate)
        if not math.isfinite(norm):
            raise TrainingError("The gradient is not finite. Try a lower learning rate, with a new --out.")
        return norm


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _layout(adapter: Adapter) -> tuple[dict[str, torch.Size], set[float]]:
    return _shapes(adapter.tensors), {change.scale for change in adapter.changes().values()}
