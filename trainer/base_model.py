"""All that can be known of a base model without its weights, and then an actor on those weights."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from huggingface_hub.utils import enable_progress_bars
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.utils import logging
from transformers.utils.hub import cached_file, extract_commit_hash

from ..rollouts.agent import Agent
from ..rollouts.chat import ChatFormat
from ..rollouts.config import AgentConfig
from ..rollouts.embedded.engine import EmbeddedEngine
from ..rollouts.model.loading import ModelSource, choose_dtype
from ..rollouts.prompts import opening_messages
from ..rollouts.protocols import choose_protocol
from ..rollouts.tools import BUILT_IN_TOOLS
from ..verifiers.base import InputError
from ..verifiers.task import Task
from ..verifiers.verifier import Verifier
from .actor import Actor
from .config import Config
from .tracking.progress import Progress


@dataclass(frozen=True)
class BaseModelInfo:
    source: ModelSource
    chat: ChatFormat
    context_length: int | None

    def prompt_lengths(self, agent: AgentConfig, tasks: Iterable[Task]) -> list[int]:
        protocol = choose_protocol(self.chat, [BUILT_IN_TOOLS[name] for name in agent.tools])
        prompts = (protocol.introduce(opening_messages(agent, task)) for task in tasks)
        return [
            len(self.chat.encode_prompt(prompt, protocol.schemas, **agent.template_arguments)) for prompt in prompts
        ]

    def load_actor(self, config: Config, verifier: Verifier, progress: Progress) -> Actor:
        engine = EmbeddedEngine(self.source.load(), self.chat.decode)
        return Actor(Agent(config.agent, self.chat, engine, verifier), self.chat, engine, progress)


def inspect_model(name: str, revision: str | None, precision: str) -> BaseModelInfo:
    """A Hub model is pinned to the commit that its revision names now."""
    _show_download_bars_only()
    try:
        if not Path(name).is_dir():
            revision = extract_commit_hash(cached_file(name, "config.json", revision=revision), None) or revision
        config = AutoConfig.from_pretrained(name, revision=revision)
        tokenizer: Any = AutoTokenizer.from_pretrained(name, revision=revision)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"The model {name} cannot be loaded. Give a Hub name or a folder. ({reason})") from error
    if tokenizer.chat_template is None:
        raise InputError(f"{name} has no chat template. Use the instruction-tuned version of the model.")
    generation = GenerationConfig.from_model_config(config)
    with suppress(OSError):  # The file is optional.
        generation = GenerationConfig.from_pretrained(name, revision=revision)
    device = torch.device(PartialState().device)
    return BaseModelInfo(
        ModelSource(name, revision, device, choose_dtype(precision, device)),
        ChatFormat(tokenizer, _as_ids(generation.eos_token_id)),
        getattr(config.get_text_config(), "max_position_embeddings", None),
    )


def _show_download_bars_only() -> None:
    if logging.is_progress_bar_enabled():
        logging.disable_progress_bar()  # Which also turns off the Hub's.
        enable_progress_bars()


def _as_ids(ids: int | Iterable[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else list(ids or ())
