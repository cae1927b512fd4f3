"""Byte-level tokenizers of a few hundred tokens, with the chat templates and control tokens of real families."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast


@dataclass(frozen=True)
class Family:
    eos: str
    special: tuple[str, ...]
    added: tuple[str, ...] = ()
    """Added tokens that are not marked as special."""
    bos: str | None = None
    """The tokenizer adds it to every text."""


_CHATML = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_CALLS = ("<tool_call>", "</tool_call>")
_QWEN3 = Family("<|im_end|>", _CHATML, (*_CALLS, "<tool_response>", "</tool_response>", "<think>", "</think>"))
_LLAMA3 = Family(
    "<|eot_id|>",
    ("<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eom_id|>", "<|eot_id|>", "<|python_tag|>"),
    bos="<|begin_of_text|>",
)
_GEMMA = Family("<eos>", ("<pad>", "<eos>", "<start_of_turn>", "<end_of_turn>"), ("\n\n\n", "<b>"), bos="<bos>")

# Keyed by the template's name in trl/chat_templates.
FAMILIES = {
    "smollm2": Family("<|im_end|>", _CHATML),
    "qwen2_5": Family("<|im_end|>", _CHATML, _CALLS),
    "qwen3": _QWEN3,
    "qwen3_thinking_2507": _QWEN3,
    "qwen3_5_think": _QWEN3,
    "llama3": _LLAMA3,
    "llama3_1": _LLAMA3,
    "llama3_2": _LLAMA3,
    "gemma": _GEMMA,
    "gemma3": _GEMMA,
}

# In the byte-level alphabet, Ġ is a space and Ċ a newline.
_MERGES = ["c a", "ca t", "` `", "`` `", "Ċ Ċ", "s q", "sq l", "Ġ t", "h e", "Ġt he", "i n", "e r", "o n", "Ġ a", "s t"]


def tiny_tokenizer(template: str) -> PreTrainedTokenizerFast:
    """A new tokenizer for a key of `FAMILIES`."""
    family = FAMILIES[template]
    merges = [tuple(merge.split()) for merge in _MERGES]
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(merge) for merge in merges]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(family.special))
    backend.add_tokens([AddedToken(token, normalized=False) for token in family.added])
    if family.bos:
        backend.add_special_tokens([family.bos])
        backend.post_processor = processors.TemplateProcessing(
            single=f"{family.bos} $A", special_tokens=[(family.bos, backend.token_to_id(family.bos))]
        )
    templates = Path(find_spec("trl").origin).parent / "chat_templates"
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=family.bos,
        eos_token=family.eos,
        pad_token=family.special[0],
        chat_template=(templates / f"{template}.jinja").read_text(encoding="utf-8"),
    )
