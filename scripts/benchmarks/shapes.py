"""Models of Qwen3's shapes with random weights, and batches of random tokens: work that needs no download."""

import gc
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from weightloop.rollouts.model.loading import ModelSource

# Hidden size, intermediate size, layers, heads, key heads, head size and vocabulary.
SHAPES = {
    "0.6B": (1024, 3072, 28, 16, 8, 128, 151936),
    "4B": (2560, 9728, 36, 32, 8, 128, 151936),
    "tiny": (32, 64, 2, 4, 2, 8, 256),
}
FIRST_WORD = 3  # Lower ids are for padding and ends.


class RandomModel(ModelSource):
    """Its name is a key of `SHAPES`."""

    def load_stock(self) -> Any:
        hidden, intermediate, layers, heads, key_heads, channels, vocabulary = SHAPES[self.name]
        config = Qwen3Config(
            hidden_size=hidden,
            intermediate_size=intermediate,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=key_heads,
            head_dim=channels,
            vocab_size=vocabulary,
            max_position_embeddings=40960,
            tie_word_embeddings=True,
        )
        torch.manual_seed(0)
        with self.device:
            return AutoModelForCausalLM.from_config(config, dtype=self.dtype)


@dataclass(frozen=True)
class Batch:
    prompts: int
    samples: int
    prompt_tokens: int
    new_tokens: int

    def __str__(self) -> str:
        return f"{self.prompts} × {self.samples}, {self.prompt_tokens} + {self.new_tokens}"

    @property
    def rows(self) -> int:
        return self.prompts * self.samples

    def draw(self, model: ModelSource, seed: int) -> tuple[list[list[int]], list[list[int]]]:
        """Each row's prompt and completion. Equal lengths spare the peers all padding."""
        rng, words = random.Random(seed), range(FIRST_WORD, SHAPES[model.name][-1])
        prompts = [rng.choices(words, k=self.prompt_tokens) for _ in range(self.prompts)]
        rows = [prompt for prompt in prompts for _ in range(self.samples)]
        return rows, [rng.choices(words, k=self.new_tokens) for _ in rows]


@dataclass(frozen=True)
class Timed:
    seconds: list[float]
    """Of each repeat after the first, which pays for start-up work."""
    peak_gb: float | None
    settings: str = ""


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure(repeats: Callable[[], list[float]], settings: str = "") -> Timed:
    gc.collect()
    if not torch.cuda.is_available():
        return Timed(repeats()[1:], None, settings)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return Timed(repeats()[1:], torch.cuda.max_memory_allocated() / 1e9, settings)
