"""DeepSpeed's ZeRO as a strategy.

DeepSpeed is told that all is fp32, so that it casts nothing: the adapter stays fp32 and the base as it was loaded.
"""

import logging
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import deepspeed
import torch
from deepspeed import utils
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, distributed, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from ...rollouts.model.packing import Targets, pack_logprobs
from .optimizer import ClippedAdamW
from .strategy import FILLER, WEIGHTS

# DeepSpeed's own default would set aside 2 GB, for an adapter of a fraction of that.
_MAX_BUCKET = 50_000_000


class _Scorer(nn.Module):
    """A pack's log-probs as one `forward`, which is the unit that DeepSpeed wraps."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pack: Sequence[Targets], temperature: float) -> Tensor:
        return pack_logprobs(self.model, pack, temperature)


class Sharded:
    in_lockstep = True

    def __init__(self, model: Any, trained: Mapping[str, nn.Parameter], stage: int, device: torch.device) -> None:
        self._trained = trained
        self._shards_weights = stage == 3
        self._device = device
        self._holds_gradients = False
        self.optimizer = ClippedAdamW(list(trained.values()), sharded=True)
        scorer, config = _Scorer(model), _config(stage, sum(parameter.numel() for parameter in trained.values()))
        _keep_deepspeed_quiet()
        with redirect_stdout(sys.stderr):
            if self._shards_weights:
                _shard_weights(scorer, config, device)
            self._engine: Any = deepspeed.initialize(model=scorer, optimizer=self.optimizer, config=config)[0]
        # DeepSpeed finds the optimizer's state only once it has stepped.
        self.backward(self.forward([FILLER], 1.0).sum(), last=True)
        self.discard_gradients()

    def forward(self, pack: Sequence[Targets], temperature: float) -> Tensor:
        return self._engine(pack, temperature)

    def backward(self, loss: Tensor, *, last: bool) -> None:
        self._engine.set_gradient_accumulation_boundary(last)
        self._engine.backward(loss * distributed.get_world_size())  # DeepSpeed takes the mean over ranks.
        self._holds_gradients = True

    def discard_gradients(self) -> None:
        """DeepSpeed lets go of them only in a step."""
        if self._holds_gradients:
            self.apply_gradients(None)

    def apply_gradients(self, learning_rate: float | None) -> float:
        self._holds_gradients = False
        return self.optimizer.run(self._engine.step, learning_rate)

    def read(self, part: str) -> dict[str, Tensor]:
        def whole(parameter: nn.Parameter) -> Any:
            if part == WEIGHTS:
                return utils.safe_get_full_fp32_param(parameter)
            return utils.safe_get_full_optimizer_state(parameter, part)

        return {name: whole(parameter).detach().to("cpu", copy=True) for name, parameter in self._trained.items()}

    @torch.no_grad()
    def write(self, part: str, tensors: Mapping[str, Tensor]) -> None:
        for name, parameter in self._trained.items():
            self._write_optimizers_copy(part, parameter, tensors[name].to(self._device))
        if part == WEIGHTS:
            with deepspeed.zero.GatheredParameters(list(self._trained.values()), modifier_rank=0):
                for name, parameter in self._trained.items():
                    parameter.copy_(tensors[name])

    def _write_optimizers_copy(self, part: str, parameter: nn.Parameter, values: Tensor) -> None:
        setters = utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
        if self._shards_weights:  # Its setters of whole tensors fail on sizes that the ranks do not divide.
            setters = utils.safe_set_local_fp32_param, utils.safe_set_local_optimizer_state
            ranks = distributed.get_world_size()
            padded = nn.functional.pad(values.flatten(), (0, -values.numel() % ranks))
            values = padded.chunk(ranks)[distributed.get_rank()]
        if part == WEIGHTS:
            setters[0](parameter, values)
        else:
            setters[1](parameter, values, part)


def _config(stage: int, trained_size: int) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0.0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": min(trained_size, _MAX_BUCKET),
            # The optimizer clips, so it must be given a rank's whole shard at once.
            "sub_group_size": 2 * trained_size,
            # It would replace torch's `linear` for the whole process, the embedded engine included.
            "memory_efficient_linear": False,
        },
    }


def _shard_weights(scorer: _Scorer, config: dict[str, Any], device: torch.device) -> None:
    for module in scorer.modules():
        # Gathered whole, since our LoRA reads its children's weights, and ranks' tokens choose different experts.
        if isinstance(module, GradientCheckpointingLayer | LoraLinear):
            utils.set_z3_leaf_module(module, True)
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.to(device))
    # DeepSpeed takes a layer's gradients when its input's is found, and too early if the input needs none.
    scorer.model.enable_input_require_grads()
    deepspeed.zero.Init(module=scorer, config_dict_or_path=config, dtype=torch.float32)
    deepspeed.zero.register_external_parameter(scorer, scorer.model.get_output_embeddings().weight)


def _keep_deepspeed_quiet() -> None:
    """It logs to standard output, and on a CPU it would first compile an extension that only inference uses."""
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+_tensor` is deprecated", FutureWarning)
    utils.logger.setLevel(logging.ERROR)
    for handler in utils.logger.handlers:
        if isinstance(handler, logging.StreamHandler):
            handler.setStream(sys.stderr)
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
