"""Which layers an adapter may change, known without the model's weights."""

from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

from ...verifiers.base import InputError
from ..model.adapter import Adapter
from ..model.linear import LINEAR_LAYERS, weight_of
from ..model.loading import ModelSource

# Large enough to move the log-probs of any model by far more than rounding does.
_PROBE_SCALE = 100


class Layers:
    """vLLM matches only the last part of a layer's name, and passes over what it then cannot place."""

    def __init__(self, source: ModelSource) -> None:
        config: Any = AutoConfig.from_pretrained(source.name, revision=source.revision)
        model_class: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        # Not `from_config`, which under ZeRO-3 would wait for the other ranks.
        with torch.device("meta"):
            model = model_class(config if isinstance(config, model_class.config_class) else config.get_text_config())
        head = model.get_output_embeddings()
        self._width = model.get_input_embeddings().weight.shape[1]
        self._shapes = {
            name: tuple(weight_of(layer).shape)
            for name, layer in model.named_modules()
            if type(layer) in LINEAR_LAYERS and layer is not head
        }

    def kinds(self) -> list[str]:
        return sorted({name.rpartition(".")[2] for name in self._shapes})

    def check(self, adapter: Adapter) -> None:
        for name, change in adapter.changes().items():
            if self._shapes.get(name) != (len(change.up), change.down.shape[1]):
                raise InputError(f"The adapter changes {name}, and the model has no such inner layer of that shape.")

    def probe_adapter(self, rank: int) -> Adapter:
        """A large random change to the last layer that writes to the residual stream."""
        writers = [name for name, (outputs, _) in self._shapes.items() if outputs == self._width]
        name = (writers or list(self._shapes))[-1]
        outputs, inputs = self._shapes[name]
        generator = torch.Generator().manual_seed(0)
        tensors = {
            f"base_model.model.{name}.lora_A.weight": torch.randn(rank, inputs, generator=generator) / inputs**0.5,
            f"base_model.model.{name}.lora_B.weight": torch.randn(outputs, rank, generator=generator) / rank**0.5,
        }
        config = {"peft_type": "LORA", "r": rank, "lora_alpha": _PROBE_SCALE * rank, "target_modules": [name]}
        return Adapter(config, tensors)
