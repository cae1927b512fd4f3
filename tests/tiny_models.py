"""Tiny random models of real architectures, saved as a user's model folder would be."""

import random

import torch
from accelerate import PartialState
from peft import PeftModel
from tiny_tokenizers import tiny_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

from weightloop.rollouts.model.adapter import Adapter
from weightloop.rollouts.model.loading import ModelSource
from weightloop.trainer.config import LoraSettings
from weightloop.trainer.learner.learner import Learner
from weightloop.trainer.learner.sample import Sample

_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "attention_dropout": 0.1,
}
_SLIDING = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
_FAMILIES = {
    "llama": ("smollm2", _SHAPE),
    "mistral": ("smollm2", _SHAPE | {"sliding_window": 5}),
    "qwen2": ("qwen2_5", _SHAPE | _SLIDING | {"use_sliding_window": True}),
    "qwen3": ("qwen3", _SHAPE),
    "qwen3_moe": ("qwen3", _SHAPE | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "gemma": ("gemma", _SHAPE),
    "gemma2": ("gemma", _SHAPE | _SLIDING | {"attn_logit_softcapping": 0.2, "final_logit_softcapping": 3.0}),
    "gemma3_text": ("gemma3", _SHAPE | _SLIDING),
    "gpt2": ("smollm2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "scale_attn_by_inverse_layer_idx": True}),
    "olmo2": ("smollm2", _SHAPE),
    "smollm3": ("smollm2", _SHAPE | {"no_rope_layers": [1, 0]}),
    # These take the plain path: one scales its logits, and one mixes tokens by convolution too.
    "granite": ("smollm2", _SHAPE | {"logits_scaling": 2.0}),
    "lfm2": ("smollm2", _SHAPE | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}),
}
FAMILIES = list(_FAMILIES)


def save_tiny_model(folder, family="llama", **changes):
    template, shape = _FAMILIES[family]
    tokenizer = tiny_tokenizer(template)
    ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": tokenizer.bos_token_id, "pad_token_id": None}
    config = AutoConfig.for_model(
        family, vocab_size=len(tokenizer), **ids | {"initializer_range": 0.2} | shape | changes
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return source_of(folder)


def source_of(folder, dtype=torch.float32):
    return ModelSource(str(folder), None, torch.device("cpu"), dtype)


def new_learner(source, **options):
    return Learner(source, LoraSettings(rank=4, alpha=8), PartialState(), seed=0, **options)


def random_adapter(learner, seed=0, size=0.1):
    generator = torch.Generator().manual_seed(seed)
    blank = learner.adapter()
    return Adapter(
        blank.config, {k: size * torch.randn(v.shape, generator=generator) for k, v in blank.tensors.items()}
    )


def stock_model(source, adapter=None, folder=None):
    """Plain transformers and peft, with none of our code in the way."""
    model = AutoModelForCausalLM.from_pretrained(source.name, dtype=source.dtype, attn_implementation="eager")
    if adapter is not None:
        adapter.save(folder)
        model = PeftModel.from_pretrained(model, folder, is_trainable=True, torch_device="cpu")
    return model.eval()


def stock_logprobs(model, tokens, positions, temperature=1.0):
    tokens, positions = torch.tensor(list(tokens)), torch.tensor(list(positions))
    logits = model(input_ids=tokens[None]).logits[0].float() / temperature
    return logits.log_softmax(-1)[positions - 1, tokens[positions]]


def branching_samples(seed=0):
    """Nested prefixes, a duplicate, a sequence inside another, and untrained gaps."""
    rng = random.Random(seed)

    def tokens(count):
        return [rng.randrange(250) for _ in range(count)]

    system = tokens(37)
    prompts = [system + tokens(9), system + tokens(4), tokens(3)]
    sequences = [(prompt, prompt + tokens(rng.randint(1, 40))) for prompt in prompts for _ in range(3)]
    sequences += [sequences[0], (sequences[1][0], sequences[1][1] + tokens(5))]
    samples = []
    for prompt, sequence in sequences:
        positions = [p for p in range(len(prompt), len(sequence)) if p == len(prompt) or p % 7 < 5]
        samples.append(Sample(sequence, positions, [rng.uniform(-1, 1) for _ in positions]))
    return samples
