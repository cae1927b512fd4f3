"""Adapters from other trainers, which may be of any kind and may bring a tokenizer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from transformers import AutoTokenizer

from ..rollouts.chat import ChatFormat
from ..rollouts.embedded.merged import MergedAdapter
from ..rollouts.model.adapter import Adapter
from ..rollouts.vllm.layers import Layers
from ..verifiers.base import InputError
from .base_model import BaseModelInfo
from .lineage.checkpoints import Checkpoint
from .tracking.progress import Progress


def load_any_adapter(checkpoint: Checkpoint, base: BaseModelInfo) -> Adapter | None:
    """Plain LoRA where it is that, since every engine runs it with no second copy of the model."""
    if checkpoint.folder is None or checkpoint.record is not None:
        return checkpoint.load_adapter()
    with suppress(InputError):
        adapter = Adapter.load(checkpoint.folder)
        Layers(base.source).check(adapter)
        return adapter
    return MergedAdapter.load(checkpoint.folder)


class _WithAddedTokens(ChatFormat):
    """The base's tokenizer would drop an added token from a reply, which could turn a wrong answer into a right one."""

    def __init__(self, base: ChatFormat, larger: Any) -> None:
        self._larger = larger
        super().__init__(base.tokenizer, base.stop_ids)

    def decode(self, ids: Sequence[int]) -> str:
        return self._larger.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)


def with_added_tokens(base: BaseModelInfo, checkpoints: Sequence[Checkpoint], progress: Progress) -> BaseModelInfo:
    """Prompts stay the base's, so that every policy is asked in the same tokens."""
    own = largest = base.chat.tokenizer
    for folder in (checkpoint.folder for checkpoint in checkpoints if checkpoint.record is None):
        if folder is None or not (folder / "tokenizer_config.json").is_file():
            continue
        try:
            tokenizer: Any = AutoTokenizer.from_pretrained(folder, config=base.config, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(f"The tokenizer in {folder} cannot be read. Save it again, or remove it.") from error
        if tokenizer.chat_template not in (None, own.chat_template):
            progress.say(f"{folder} has a chat template of its own, but is prompted with its base model's.")
        largest = max(largest, tokenizer, key=len)
    return base if largest is own else replace(base, chat=_WithAddedTokens(base.chat, largest))
