"""Sampling a batch at temperature 1, every row to its full length."""

import asyncio
from typing import Any

import torch

from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.engine import Completion, Request
from weightloop.rollouts.model.adapter import Adapter
from weightloop.rollouts.model.loading import ModelSource

from .shapes import Batch, Timed, measure, now
from .updates import new_learner


def our_sampling(model: ModelSource, batches: list[Batch], repeats: int) -> list[Timed]:
    """Every repeat has a new adapter, as every step of training has, and pays for hashing and merging it."""
    blank = new_learner(model).adapter()
    engine = EmbeddedEngine(model.load(), str)

    async def complete(request: Request) -> Completion:
        with engine.session() as generate:
            return await generate(request)

    async def sample(batch: Batch, seed: int) -> float:
        prompts, _ = batch.draw(model, seed)
        adapter = Adapter(blank.config, {name: 0.01 * torch.randn_like(part) for name, part in blank.tensors.items()})
        requests = [Request(prompt, batch.new_tokens, adapter, n, 1.0, frozenset()) for n, prompt in enumerate(prompts)]
        started = now()
        completions = await asyncio.gather(*map(complete, requests))
        seconds = now() - started
        assert sum(len(completion.tokens) for completion in completions) == batch.rows * batch.new_tokens
        return seconds

    return [measure(lambda b=batch: [asyncio.run(sample(b, seed)) for seed in range(repeats + 1)]) for batch in batches]


def generate_sampling(model: ModelSource, batches: list[Batch], repeats: int, **options: Any) -> list[Timed]:
    """With no adapter to apply, as if merging one were free."""
    stock = model.load_stock().eval()

    def sample(batch: Batch, seed: int) -> float:
        prompts = torch.tensor(batch.draw(model, seed)[0], device=model.device)
        settings = {"do_sample": True, "top_k": 0, "max_new_tokens": batch.new_tokens, "pad_token_id": 0}
        started = now()
        tokens = stock.generate(prompts, attention_mask=torch.ones_like(prompts), **settings, **options)
        seconds = now() - started
        assert tokens.shape == (batch.rows, batch.prompt_tokens + batch.new_tokens)
        return seconds

    # cuDNN's attention plans anew for every length, so the first pass must see them all.
    return [measure(lambda b=batch: [sample(b, seed) for seed in range(repeats + 1)]) for batch in batches]
