"""All that can be known of a base model without its weights, and then an engine on those weights."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.utils.hub import cached_file, extract_commit_hash

from ..rollouts.agent import Agent
from ..rollouts.chat import ChatFormat
from ..rollouts.config import AgentConfig
from ..rollouts.embedded.engine import EmbeddedEngine
from ..rollouts.engine import Engine
from ..rollouts.model.loading import ModelSource, choose_dtype, show_download_bars_only
from ..rollouts.prompts import opening_messages
from ..rollouts.tools.toolbox import Toolbox
from ..verifiers.base import InputError
from ..verifiers.task import Task
from .config import Config
from .hardware.placement import Placement

_PROMPT_BATCH = 256


@dataclass(frozen=True)
class BaseModelInfo:
    source: ModelSource
    chat: ChatFormat
    config: Any

    @property
    def precision(self) -> str:
        return str(self.source.dtype).removeprefix("torch.")

    @property
    def context_length(self) -> int | None:
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    def longest_prompts(self, config: AgentConfig, toolbox: Toolbox, tasks: Iterable[Task], limit: float) -> list[int]:
        """In tokens. Prompts are taken by falling size in bytes, until a whole batch is within `limit`."""

        def size(task: Task) -> int:
            return sum(len(message["content"].encode(errors="replace")) for message in opening_messages(config, task))

        unused: Any = None  # Prompts need neither an engine nor a verifier.
        agent = Agent(config, self.chat, unused, unused, toolbox)
        ordered = sorted(tasks, key=size, reverse=True)
        if agent.rules:  # Each database has a grammar of its own, and any of them may be refused.
            for task in ordered:
                agent.rules.grammar(task)
        lengths: list[int] = []
        for start in range(0, len(ordered), _PROMPT_BATCH):
            lengths += [len(agent.prompt_tokens(task)) for task in ordered[start : start + _PROMPT_BATCH]]
            if max(lengths[start:]) < limit:
                break
        return lengths

    @asynccontextmanager
    async def open_engine(self, config: Config, placement: Placement, folder: Path, rank: int) -> AsyncIterator[Engine]:
        """`folder` gets a server's files, and `rank` is the highest of any adapter."""
        if placement.engine == "embedded":
            yield EmbeddedEngine(self.source.load(), self.chat.decode)
            return
        from ..rollouts.vllm.engine import open_vllm

        async with open_vllm(
            config.hardware.vllm,
            self.source,
            self.chat.decode,
            devices=placement.sampler_gpus,
            shared=placement.shared,
            folder=folder,
            lora_rank=rank,
            lag=placement.lag,
        ) as engine:
            yield engine


def inspect_model(name: str, revision: str | None, precision: str, device: torch.device) -> BaseModelInfo:
    """A Hub model is pinned to the commit that its revision names now."""
    show_download_bars_only()
    try:
        if not Path(name).is_dir():
            revision = extract_commit_hash(cached_file(name, "config.json", revision=revision), None) or revision
        elif not any(path.suffix in (".safetensors", ".bin") for path in Path(name).iterdir()):
            raise OSError("the folder holds no weights")
        config = AutoConfig.from_pretrained(name, revision=revision)
        tokenizer: Any = AutoTokenizer.from_pretrained(name, revision=revision)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"The model {name} cannot be loaded. Give a Hub name or a folder. ({reason})") from error
    generation = GenerationConfig.from_model_config(config)
    with suppress(OSError):  # The file is optional.
        generation = GenerationConfig.from_pretrained(name, revision=revision or "main")
    return BaseModelInfo(
        ModelSource(name, revision, device, choose_dtype(precision, device)),
        ChatFormat(tokenizer, _as_ids(generation.eos_token_id)),
        config,
    )


def _as_ids(ids: int | Iterable[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else list(ids or ())
