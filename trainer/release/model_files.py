"""An export's weights and tokenizer, as other libraries load them."""

import copy
from dataclasses import replace
from pathlib import Path

import torch
from transformers import GenerationConfig

from ...rollouts.chat import ChatFormat
from ...rollouts.embedded.weights import rounded
from ...rollouts.model.adapter import Adapter
from ...rollouts.model.linear import weight_of
from ...rollouts.model.loading import ModelSource
from ...rollouts.vllm.layers import Layers


def write_adapter(base: ModelSource, adapter: Adapter, folder: Path) -> None:
    Layers(base).check(adapter)
    config = {**adapter.config, "base_model_name_or_path": base.name, "revision": base.revision}
    Adapter(config, adapter.tensors).save(folder)


@torch.no_grad()
def write_merged(base: ModelSource, adapter: Adapter, folder: Path) -> None:
    """The weights that the embedded engine computes with, so in bf16 they are rounded without bias."""
    Layers(base).check(adapter)
    model = replace(base, device=torch.device("cpu")).load()
    for name, change in adapter.changes().items():
        weight = weight_of(model.get_submodule(name))
        merged = torch.addmm(weight.float(), change.up.float() * change.scale, change.down.float())
        weight.copy_(rounded(merged, weight.dtype))
    model.generation_config = GenerationConfig()
    model.save_pretrained(folder)


def write_tokenizer(chat: ChatFormat, folder: Path) -> None:
    tokenizer = copy.copy(chat.tokenizer)
    tokenizer.chat_template = chat.template
    tokenizer.save_pretrained(folder)
    # The base's own settings, such as a repetition penalty, played no part in training or in the evidence.
    ends = sorted(chat.stop_ids)
    GenerationConfig(
        do_sample=False,
        repetition_penalty=1.0,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=ends,
        pad_token_id=ends[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
    ).save_pretrained(folder)
